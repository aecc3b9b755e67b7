/* The benchmark's check of real data must notice a wrong result. */
#include "test.h"
#include "tools/bench/reference.h"

#include <math.h>

#define COUNT 4

static const float input[COUNT] = {3, -4, 0, INFINITY};

static struct nf_deviation compare(netfold_type type, enum nf_wire wire, const void *result)
{
    struct nf_reference reference = {.type = type, .op = NETFOLD_SUM, .wire = wire, .count = COUNT};
    struct nf_tool tool = {0};

    assert_true(nf_tool_join(&tool, true));
    assert_true(nf_reference_make(&reference, &tool, input));
    struct nf_deviation deviation = nf_reference_compare(&reference, result, COUNT);
    nf_reference_free(&reference);
    assert_false(nf_tool_leave(&tool));
    return deviation;
}

static uint64_t count_wrong(enum nf_wire wire, const float *result)
{
    return compare(NETFOLD_FLOAT32, wire, result).wrong;
}

TEST(a_float_may_differ_by_a_rounding_and_no_more)
{
    assert_int_equal(count_wrong(NF_WIRE_NATIVE, (float[]){nextafterf(3, 4), -4, 0, INFINITY}), 0);
    assert_int_equal(count_wrong(NF_WIRE_NATIVE, (float[]){3.0001F, -4, 1e-30F, INFINITY}), 2);
}

TEST(a_narrow_wire_has_a_wider_tolerance)
{
    assert_int_equal(count_wrong(NF_WIRE_BF16, (float[]){3.01F, -4, 0, INFINITY}), 0);
    assert_int_equal(count_wrong(NF_WIRE_BF16, (float[]){3.1F, -4, 0, INFINITY}), 1);
}

TEST(a_small_vector_is_exact_on_a_quantized_wire)
{
    assert_int_equal(count_wrong(NF_WIRE_INT4, (float[]){3.01F, -4, 0, INFINITY}), 1);
}

TEST(an_infinity_must_survive_and_a_nan_must_not_appear)
{
    assert_int_equal(count_wrong(NF_WIRE_NATIVE, (float[]){3, -4, 0, 1}), 1);
    assert_int_equal(count_wrong(NF_WIRE_NATIVE, (float[]){NAN, -4, 0, INFINITY}), 1);
}

TEST(integers_must_be_equal)
{
    float result[COUNT] = {nextafterf(3, 4), -4, 0, INFINITY};

    assert_int_equal(compare(NETFOLD_INT32, NF_WIRE_NATIVE, input).wrong, 0);
    assert_int_equal(compare(NETFOLD_INT32, NF_WIRE_NATIVE, result).wrong, 1);
}

TEST(the_relative_error_is_a_ratio_of_norms)
{
    float result[COUNT] = {3, -4, 1, INFINITY};

    assert_float_equal(compare(NETFOLD_FLOAT32, NF_WIRE_NATIVE, result).relative_error, 0.2, 1e-6);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_float_may_differ_by_a_rounding_and_no_more),
        cmocka_unit_test(a_narrow_wire_has_a_wider_tolerance),
        cmocka_unit_test(a_small_vector_is_exact_on_a_quantized_wire),
        cmocka_unit_test(an_infinity_must_survive_and_a_nan_must_not_appear),
        cmocka_unit_test(integers_must_be_equal),
        cmocka_unit_test(the_relative_error_is_a_ratio_of_norms),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
