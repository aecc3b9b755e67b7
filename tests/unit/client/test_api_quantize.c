/* Error feedback through the public API, with threads as ranks. */
#include "base/numbers.h"
#include "threads.h"

#include <fenv.h>
#include <math.h>

#define STEPS 20
#define SMALL 4096

static float vectors[RANKS][3][COUNT];

static float gradient_at(int index)
{
    return (float)(int32_t)nf_mix((uint64_t)index + 1) * 0x1p-31F;
}

/* Only rank 0 has a gradient, so the root has nothing to round, and the sums show what the wire
 * carried. Over the steps, they and the residual make up all the gradients. */
static netfold_status train(struct rank *rank, netfold_comm *comm)
{
    float *values = vectors[rank->number][0];
    float *residual = vectors[rank->number][1];
    float *total = vectors[rank->number][2];
    bool has_rounded = false;

    memset(vectors[rank->number], 0, sizeof vectors[0]);
    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < COUNT; i++)
            values[i] = rank->number == 0 ? gradient_at(i) : 0;
        fesetround(FE_UPWARD);
        CHECK(!netfold_quantize(comm, values, residual, COUNT, NETFOLD_FLOAT32));
        CHECK(fegetround() == FE_UPWARD);
        fesetround(FE_TONEAREST);
        CHECK(!netfold_allreduce(comm, values, values, COUNT, NETFOLD_FLOAT32, NETFOLD_SUM));
        for (int i = 0; i < COUNT; i++)
            total[i] += values[i];
    }
    for (int i = 0; rank->number == 0 && i < COUNT; i++) {
        CHECK(fabsf(total[i] + residual[i] - STEPS * gradient_at(i)) < 1e-4F);
        CHECK(fabsf(residual[i]) < 0.08F);
        has_rounded |= residual[i] != 0;
    }
    CHECK(rank->number > 0 || has_rounded == (getenv("NETFOLD_WIRE") != NULL));
    return NETFOLD_OK;
}

TEST(feedback_loses_nothing_on_any_wire)
{
    static const char *const wires[] = {"bf16", "int8", "int4"};

    for (size_t i = 0; i <= NF_LENGTH(wires); i++) {
        if (i < NF_LENGTH(wires))
            setenv("NETFOLD_WIRE", wires[i], 1);
        run_job(train, RANKS - 1);
        expect_all(NETFOLD_OK, "");
        unsetenv("NETFOLD_WIRE");
    }
}

static netfold_comm *join_alone(void)
{
    netfold_options options = NETFOLD_OPTIONS_INIT;
    netfold_comm *comm = NULL;

    options.wire = "int4";
    assert_int_equal(netfold_comm_create_from(&options, 0, 1, NULL, NULL, &comm), NETFOLD_OK);
    return comm;
}

TEST(a_small_vector_only_gets_its_residual)
{
    netfold_comm *comm = join_alone();
    float *values = vectors[0][0];
    float *residual = vectors[0][1];

    for (int i = 0; i < SMALL; i++) {
        values[i] = gradient_at(i);
        residual[i] = 0.25F;
    }
    assert_int_equal(netfold_quantize(comm, values, residual, SMALL, NETFOLD_FLOAT32), NETFOLD_OK);
    for (int i = 0; i < SMALL; i++)
        assert_true(values[i] == gradient_at(i) + 0.25F && residual[i] == 0);
    netfold_comm_destroy(comm);
}

static void expect_refusal(netfold_status status, const char *words)
{
    assert_int_equal(status, NETFOLD_ERR_INVALID);
    assert_contains(netfold_last_error(), words);
}

TEST(bad_arguments_are_named)
{
    netfold_comm *comm = join_alone();
    float *values = vectors[0][0];
    float *residual = vectors[0][1];

    expect_refusal(netfold_quantize(NULL, values, residual, 1, NETFOLD_FLOAT32), "communicator");
    expect_refusal(netfold_quantize(comm, NULL, residual, 1, NETFOLD_FLOAT32), "values are NULL");
    expect_refusal(netfold_quantize(comm, values, NULL, 1, NETFOLD_FLOAT32), "residual is NULL");
    expect_refusal(netfold_quantize(comm, values, values + 1, 2, NETFOLD_FLOAT32), "overlap");
    expect_refusal(netfold_quantize(comm, values, residual, 1, NETFOLD_FLOAT64), "not float64");
    expect_refusal(netfold_quantize(comm, values, residual, UINT64_MAX, NETFOLD_FLOAT16), "2^56");
    assert_int_equal(netfold_quantize(comm, NULL, NULL, 0, NETFOLD_BFLOAT16), NETFOLD_OK);
    assert_int_equal(netfold_barrier(comm), NETFOLD_OK);
    netfold_comm_destroy(comm);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(feedback_loses_nothing_on_any_wire),
        cmocka_unit_test(a_small_vector_only_gets_its_residual),
        cmocka_unit_test(bad_arguments_are_named),
    };

    prepare_threads();
    setenv("NETFOLD_RANK", "0", 1);
    setenv("NETFOLD_SIZE", "1", 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
