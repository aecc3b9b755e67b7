#include "base/half.h"
#include "base/numbers.h"
#include "reduce/fold.h"
#include "reduce/sample.h"
#include "test.h"

#include <math.h>

#define COUNT_MAX 700
#define EDGE_COUNT 67 /* fills the widest vector, and leaves a tail */
#define GUARD 0x5a

static const struct nf_kernels *kernels; /* the set under test */
static float wide[COUNT_MAX];

static struct nf_fold make_fold(netfold_type type, netfold_op op, size_t count, void *value)
{
    struct nf_fold fold;

    assert_true(nf_fold_choose(&fold, kernels, NULL, type, op));
    fold.count = count * nf_type_size(type) / fold.size;
    fold.value = value;
    fold.wide = wide;
    return fold;
}

static void check_sample(const struct nf_sample *sample, size_t misalignment)
{
    char input[16 * COUNT_MAX + 8];
    char value[16 * COUNT_MAX + 16];
    char expected[16 * COUNT_MAX];
    size_t size = sample->count * nf_type_size(sample->type);
    struct nf_fold fold = make_fold(sample->type, sample->op, sample->count, value + misalignment);

    memset(value, GUARD, sizeof value);
    for (uint32_t rank = 0; rank < sample->ranks; rank++) {
        nf_sample_input(sample, rank, input + misalignment);
        (rank == 0 ? nf_fold_first : nf_fold_next)(&fold, input + misalignment, 1);
    }
    nf_fold_finish(&fold, sample->ranks, true);
    nf_sample_result(sample, expected);
    if (memcmp(fold.value, expected, size) != 0 || value[misalignment + size] != GUARD)
        fail_msg("%s of %zu %s from %u ranks", nf_op_name(sample->op), (size_t)sample->count,
                 nf_type_name(sample->type), sample->ranks);
}

static void matches_the_reference(void)
{
    static const uint64_t counts[] = {1, 3, 8, 31, 64, 129, COUNT_MAX};
    uint64_t random = 1;

    for (unsigned pair = 0; pair < NF_TYPE_COUNT * NF_OP_COUNT; pair++) {
        struct nf_sample sample = {.type = pair / NF_OP_COUNT, .op = pair % NF_OP_COUNT};

        if (nf_is_integer_average(sample.type, sample.op))
            continue; /* a codec's work, in test_precision.c */
        for (size_t i = 0; nf_op_applies(sample.op, sample.type) && i < NF_LENGTH(counts); i++) {
            sample.salt = nf_random(&random);
            sample.count = counts[i];
            sample.ranks = 1 + (uint32_t)(nf_random(&random) % 9);
            check_sample(&sample, nf_random(&random) % 8);
        }
    }
}

/* Folds vectors that repeat one element each, given by its bits. */
static uint64_t fold_bits(netfold_type type, netfold_op op, unsigned ranks, const uint64_t *inputs)
{
    size_t size = nf_type_size(type);
    char input[8 * EDGE_COUNT];
    char value[8 * EDGE_COUNT];
    struct nf_fold fold = make_fold(type, op, EDGE_COUNT, value);
    uint64_t result = 0;

    for (unsigned rank = 0; rank < ranks; rank++) {
        for (size_t i = 0; i < EDGE_COUNT; i++)
            memcpy(input + i * size, &inputs[rank], size);
        (rank == 0 ? nf_fold_first : nf_fold_next)(&fold, input, 1);
    }
    nf_fold_finish(&fold, ranks, true);
    assert_memory_equal(value, value + size, (EDGE_COUNT - 1) * size);
    memcpy(&result, value, size);
    return result;
}

static void gives_known_answers(void)
{
    static const struct {
        netfold_type type;
        netfold_op op;
        unsigned ranks;
        uint64_t inputs[3];
        uint64_t result;
    } cases[] = {
        {NETFOLD_INT8, NETFOLD_SUM, 2, {127, 1}, 0x80},
        {NETFOLD_INT16, NETFOLD_SUM, 2, {0x7fff, 0x7fff}, 0xfffe},
        {NETFOLD_UINT16, NETFOLD_PROD, 2, {0xffff, 0xffff}, 1},
        {NETFOLD_INT64, NETFOLD_SUM, 2, {INT64_MAX, 2}, 0x8000000000000001},
        {NETFOLD_UINT8, NETFOLD_MIN, 2, {0xff, 0}, 0},
        {NETFOLD_INT8, NETFOLD_MIN, 2, {0xff, 0}, 0xff},
        {NETFOLD_UINT32, NETFOLD_MAX, 2, {1, 0x80000000}, 0x80000000},
        {NETFOLD_UINT64, NETFOLD_MIN, 2, {UINT64_MAX, 0}, 0},
        {NETFOLD_INT64, NETFOLD_MAX, 2, {UINT64_MAX, 0}, 0},
        {NETFOLD_INT32, NETFOLD_LAND, 2, {2, 4}, 1},
        {NETFOLD_INT32, NETFOLD_LXOR, 3, {2, 4, 8}, 1},
        {NETFOLD_INT64, NETFOLD_LOR, 1, {UINT64_C(1) << 40}, 1},
        /* 2048 + 1 + 1, and 256 + 1 + 1: in 16 bits, each 1 would be rounded away. */
        {NETFOLD_FLOAT16, NETFOLD_SUM, 3, {0x6800, 0x3c00, 0x3c00}, 0x6801},
        {NETFOLD_BFLOAT16, NETFOLD_SUM, 3, {0x4380, 0x3f80, 0x3f80}, 0x4381},
        {NETFOLD_FLOAT16, NETFOLD_AVG, 3, {0x7bff, 0x7bff, 0x7bff}, 0x7bff},
        {NETFOLD_FLOAT16, NETFOLD_SUM, 2, {0x7bff, 0x7bff}, 0x7c00},
    };

    for (size_t i = 0; i < NF_LENGTH(cases); i++)
        assert_int_equal(fold_bits(cases[i].type, cases[i].op, cases[i].ranks, cases[i].inputs),
                         cases[i].result);
}

static void keeps_nan_in_min_and_max(void)
{
    static const uint64_t infinities[] = {0x7c00, 0x7f80, 0x7f800000, 0x7ff0000000000000};

    for (unsigned i = 0; i < 4 * 2 * 3; i++) {
        netfold_type type = NETFOLD_FLOAT16 + i / 6;
        uint64_t infinity = infinities[i / 6];
        uint64_t sign = UINT64_C(1) << (8 * nf_type_size(type) - 1);
        uint64_t inputs[3] = {infinity, infinity | sign, 0};

        inputs[i % 3] = infinity + 1;
        assert_true((fold_bits(type, NETFOLD_MIN + i / 3 % 2, 3, inputs) & ~sign) > infinity);
    }
}

/* Three ranks of 65504 fold at one node, and meet a fourth at the root. */
static void keeps_averages_finite_in_deep_trees(void)
{
    uint16_t largest = 0x7bff;
    uint16_t partial = 0;
    uint16_t result = 0;
    struct nf_fold inner = make_fold(NETFOLD_FLOAT16, NETFOLD_AVG, 1, &partial);
    struct nf_fold root = make_fold(NETFOLD_FLOAT16, NETFOLD_AVG, 1, &result);

    nf_fold_first(&inner, &largest, 1);
    nf_fold_next(&inner, &largest, 1);
    nf_fold_next(&inner, &largest, 1);
    nf_fold_finish(&inner, 3, false);
    nf_fold_first(&root, &partial, 3);
    nf_fold_next(&root, &largest, 1);
    nf_fold_finish(&root, 4, true);
    assert_in_range(result, largest - 1, largest);
}

/* The value of a finite 16-bit float, from its definition. */
static float value_of(unsigned bits, int fraction_bits, int bias)
{
    int exponent = (int)(bits >> fraction_bits);
    unsigned fraction = bits & ((1U << fraction_bits) - 1);

    if (exponent == 0)
        return ldexpf((float)fraction, 1 - bias - fraction_bits);
    return ldexpf((float)(fraction | 1U << fraction_bits), exponent - bias - fraction_bits);
}

static void converts_every_value(netfold_type type, int fraction_bits, int bias, unsigned infinity)
{
    for (unsigned bits = 0; bits + 1 < infinity; bits++) {
        float low = value_of(bits, fraction_bits, bias);
        float tie = low + (value_of(bits + 1, fraction_bits, bias) - low) / 2;
        /* Nine, so that both the vector loop and its tail see a tie. */
        float values[9] = {
            low, -low, nextafterf(tie, 0), tie, nextafterf(tie, INFINITY), [8] = tie};
        unsigned even = bits + bits % 2;
        unsigned expected[9] = {bits, bits | 0x8000, bits, even, bits + 1, [8] = even};
        uint16_t narrow[9];
        float back[9];

        kernels->of[type].narrow(narrow, values, 9);
        kernels->of[type].widen(back, narrow, 9, 1);
        for (int i = 0; i < 9; i++)
            assert_int_equal(narrow[i], expected[i]);
        assert_true(back[0] == low && back[1] == -low);
    }
}

static void check_set(void **state)
{
    const struct nf_kernels *sets[NF_KERNEL_SETS_MAX];
    unsigned count = nf_kernels_available(sets);

    kernels = NULL;
    for (unsigned i = 0; i < count; i++)
        kernels = strcmp(sets[i]->name, *state) == 0 ? sets[i] : kernels;
    if (!kernels) {
        print_message("this processor cannot run the %s kernels\n", (const char *)*state);
        skip();
        return;
    }
    matches_the_reference();
    gives_known_answers();
    keeps_nan_in_min_and_max();
    keeps_averages_finite_in_deep_trees();
    converts_every_value(NETFOLD_FLOAT16, 10, 15, 0x7c00);
    converts_every_value(NETFOLD_BFLOAT16, 7, 127, 0x7f80);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        {"portable", check_set, .initial_state = "portable"},
        {"avx2", check_set, .initial_state = "avx2"},
        {"avx512", check_set, .initial_state = "avx512"},
        {"neon", check_set, .initial_state = "neon"},
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
