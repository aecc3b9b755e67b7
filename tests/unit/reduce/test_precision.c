/* The codecs against the error bounds of docs/precision.md, and the fixed pairwise tree. */
#include "base/half.h"
#include "base/numbers.h"
#include "proto/wire.h"
#include "reduce/codec.h"
#include "reduce/pairwise.h"
#include "reduce/sample.h"
#include "test.h"

#include <fenv.h>
#include <float.h>
#include <math.h>

#define COUNT 37
#define INVARIANT ((struct nf_modes){.reproducible = NF_REPRODUCIBLE_INVARIANT})

#ifdef __x86_64__
__extension__ typedef __float128 exact; /* 113 bits */
#else
typedef long double exact;
#endif

static const struct format {
    netfold_type type;
    int significand; /* bits */
    int least;       /* the exponent of the smallest subnormal */
    int most;        /* every value is below 2 to this */
    int field;       /* bits on the wire */
} formats[] = {
    {NETFOLD_FLOAT16, 11, -24, 16, 32},
    {NETFOLD_BFLOAT16, 8, -133, 128, 32},
    {NETFOLD_FLOAT32, 24, -149, 128, 56},
    {NETFOLD_FLOAT64, 53, -1074, 1024, 112},
};
static const struct format *const float32 = &formats[2];

static uint64_t seed = 1;
static double inputs[NF_RANKS_MAX][COUNT];
static double results[COUNT];

static void write_values(netfold_type type, void *vector, const double *values)
{
    for (size_t i = 0; i < COUNT; i++) {
        if (nf_type_is_half(type))
            ((uint16_t *)vector)[i] =
                (type == NETFOLD_FLOAT16 ? nf_to_float16 : nf_to_bfloat16)((float)values[i]);
        else if (type == NETFOLD_FLOAT32)
            ((float *)vector)[i] = (float)values[i];
        else
            ((double *)vector)[i] = values[i];
    }
}

static void read_values(netfold_type type, const void *vector, double *values)
{
    for (size_t i = 0; i < COUNT; i++) {
        if (nf_type_is_half(type))
            values[i] = (type == NETFOLD_FLOAT16 ? nf_from_float16
                                                 : nf_from_bfloat16)(((const uint16_t *)vector)[i]);
        else
            values[i] =
                type == NETFOLD_FLOAT32 ? ((const float *)vector)[i] : ((const double *)vector)[i];
    }
}

static struct nf_fold fold_of(unsigned type, unsigned op, void *value, size_t bytes)
{
    static float wide[COUNT];
    struct nf_fold fold;

    assert_true(nf_fold_choose(&fold, nf_kernels_fastest(), NULL, type, op));
    fold.count = bytes / fold.size;
    fold.value = value;
    fold.wide = wide;
    return fold;
}

/* What the ranks and one node do, from `inputs` to `results`. */
static void reduce(struct nf_modes modes, netfold_type type, netfold_op op, uint32_t ranks)
{
    const struct nf_codec *codec = nf_codec_choose(modes, type, op);
    double vector[COUNT];
    char scales[2 * COUNT] = {0};
    char total[16 * COUNT];
    char packet[16 * COUNT];
    struct nf_coding coding = {scales, COUNT, ranks, op == NETFOLD_AVG};
    struct nf_fold most =
        fold_of(codec->scale_type, NETFOLD_MAX, scales,
                (size_t)nf_type_size(codec->scale_type) * (codec->scales_each ? COUNT : 1));
    struct nf_fold sum = fold_of(codec->type, codec->op == NF_CALLERS_OP ? op : codec->op, total,
                                 (size_t)COUNT * codec->size);

    for (uint32_t rank = 0; codec->measure && rank < ranks; rank++) {
        write_values(type, vector, inputs[rank]);
        codec->measure(packet, vector, COUNT);
        nf_fold_next(&most, packet, 1);
    }
    for (uint32_t rank = 0; rank < ranks; rank++) {
        write_values(type, vector, inputs[rank]);
        codec->encode(packet, vector, &coding);
        (rank == 0 ? nf_fold_first : nf_fold_next)(&sum, packet, 1);
    }
    nf_fold_finish(&sum, ranks, true);
    codec->decode(vector, total, &coding);
    read_values(type, vector, results);
}

/* Each element has a size of its own, anywhere from the subnormals up, and the ranks' values are up
 * to `spread` powers of two smaller. */
static void draw(const struct format *format, uint32_t ranks, uint64_t spread)
{
    uint64_t range = (uint64_t)(format->most - format->least - (int)log2(ranks) - 1);
    double vector[COUNT];
    int tops[COUNT];

    for (size_t i = 0; i < COUNT; i++)
        tops[i] = format->least + (int)(nf_random(&seed) % range);
    for (uint32_t rank = 0; rank < ranks; rank++) {
        for (size_t i = 0; i < COUNT; i++)
            inputs[rank][i] = ldexp((double)(int64_t)nf_random(&seed),
                                    tops[i] - 63 - (int)(nf_random(&seed) % spread));
        write_values(format->type, vector, inputs[rank]);
        read_values(format->type, vector, inputs[rank]);
    }
}

struct truth {
    exact result;
    exact largest;
    exact magnitudes;
};

static exact magnitude(exact value)
{
    return value < 0 ? -value : value;
}

static struct truth truth_of(size_t i, netfold_op op, uint32_t ranks)
{
    struct truth truth = {0};

    for (uint32_t rank = 0; rank < ranks; rank++) {
        truth.result += inputs[rank][i];
        truth.magnitudes += fabs(inputs[rank][i]);
        if (fabs(inputs[rank][i]) > truth.largest)
            truth.largest = fabs(inputs[rank][i]);
    }
    truth.result /= op == NETFOLD_AVG ? ranks : 1;
    return truth;
}

/* Half a unit in the result's last place. */
static exact last_rounding(const struct format *format, double result)
{
    int place = result == 0 ? format->least : ilogb(result) + 1 - format->significand;

    return (exact)ldexp(1, place > format->least ? place : format->least) / 2;
}

static void expect_within(size_t i, struct truth truth, exact bound, uint32_t ranks)
{
    if (!(magnitude(results[i] - truth.result) <= bound))
        fail_msg("%u ranks: %a is over %a from %a", ranks, results[i], (double)bound,
                 (double)truth.result);
}

static uint32_t ranks_in(unsigned round)
{
    static const uint32_t sizes[] = {1, 2, 3, 4, 7, 8, 9, 64, 100};

    return round < 2 ? NF_RANKS_MAX : sizes[round % NF_LENGTH(sizes)];
}

TEST(invariant_keeps_its_bound)
{
    for (unsigned round = 0; round < 4 * 150; round++) {
        const struct format *format = &formats[round % 4];
        uint32_t ranks = ranks_in(round / 4);
        netfold_op op = round / 4 % 2 ? NETFOLD_AVG : NETFOLD_SUM;
        int bits = format->field - 1 - (int)ceil(log2(ranks));

        draw(format, ranks, 1 + nf_random(&seed) % 120);
        reduce(INVARIANT, format->type, op, ranks);
        for (size_t i = 0; i < COUNT; i++) {
            struct truth truth = truth_of(i, op, ranks);
            exact cut = truth.largest * ldexp(op == NETFOLD_AVG ? 1 : ranks, 1 - bits);

            expect_within(i, truth, cut + last_rounding(format, results[i]), ranks);
        }
    }
}

TEST(invariant_rounds_correctly_where_the_values_are_near_in_size)
{
    for (unsigned round = 0; round < 2000; round++) {
        draw(float32, 8, 4);
        for (size_t i = 0; round % 2 && i < COUNT; i++)
            inputs[2][i] = inputs[3][i] = inputs[4][i] = inputs[5][i] = inputs[6][i] = 0; /* ties */
        reduce(INVARIANT, NETFOLD_FLOAT32, NETFOLD_SUM, 8);
        for (size_t i = 0; i < COUNT; i++) {
            struct truth truth = truth_of(i, NETFOLD_SUM, 8);
            bool near = true;

            for (uint32_t rank = 0; rank < 8; rank++)
                near &= inputs[rank][i] == 0 || fabs(inputs[rank][i]) * 0x1p28 > truth.largest;
            assert_true(!near || results[i] == (float)truth.result);
        }
    }
}

TEST(invariant_handles_the_edges)
{
    for (const struct format *format = formats; format < formats + 4; format++) {
        double tiny = ldexp(1, format->least);
        double huge = ldexp(1 - ldexp(1, -format->significand), format->most);
        double large = ldexp(1, format->significand + 2);
        const double cases[][4] = {
            {INFINITY, 1, -huge, INFINITY},
            {1, -INFINITY, -INFINITY, -INFINITY},
            {INFINITY, -INFINITY, 1, NAN},
            {1, NAN, INFINITY, NAN},
            {-NAN, 1, 1, NAN},
            {huge, huge, -huge, huge},
            {huge, huge, 0, INFINITY},
            {-huge, -huge, -huge, -INFINITY},
            {tiny, tiny, tiny, 3 * tiny},
            {tiny, -tiny, -0.0, 0},
            {-0.0, -0.0, -0.0, -0.0},
            {-0.0, 0, -0.0, 0},
            {large, 1, -large, 1},
            {huge, tiny, -tiny, huge},
        };

        for (size_t i = 0; i < (size_t)3 * COUNT; i++)
            inputs[i % 3][i / 3] = cases[i / 3 % NF_LENGTH(cases)][i % 3];
        reduce(INVARIANT, format->type, NETFOLD_SUM, 3);
        for (size_t i = 0; i < NF_LENGTH(cases); i++) {
            if (isnan(cases[i][3])
                    ? !isnan(results[i])
                    : results[i] != cases[i][3] || !signbit(results[i]) != !signbit(cases[i][3]))
                fail_msg("%s, case %zu: %a", nf_type_name(format->type), i, results[i]);
        }
    }
}

TEST(the_largest_job_cannot_overflow_a_field)
{
    for (const struct format *format = formats; format < formats + 4; format++) {
        double full = 1 - ldexp(1, -format->significand);

        for (size_t i = 0; i < (size_t)NF_RANKS_MAX * COUNT; i++)
            inputs[i / COUNT][i % COUNT] = i % COUNT == 2 ? INFINITY : i % COUNT % 2 ? -full : full;
        reduce(INVARIANT, format->type, NETFOLD_AVG, NF_RANKS_MAX);
        assert_true(results[0] == full && results[1] == -full && results[2] == INFINITY);
    }
    for (size_t i = 0; i < (size_t)NF_RANKS_MAX * COUNT; i++)
        inputs[i / COUNT][i % COUNT] = 1 - 0x1p-24;
    reduce((struct nf_modes){.wire = NF_WIRE_FIXED32}, NETFOLD_FLOAT32, NETFOLD_AVG, NF_RANKS_MAX);
    assert_true(results[0] == 1);
}

TEST(invariant_ignores_the_rounding_mode)
{
    double expected[COUNT];

    draw(float32, 7, 60);
    reduce(INVARIANT, NETFOLD_FLOAT32, NETFOLD_AVG, 7);
    memcpy(expected, results, sizeof results);
    fesetround(FE_UPWARD);
    reduce(INVARIANT, NETFOLD_FLOAT32, NETFOLD_AVG, 7);
    fesetround(FE_TONEAREST);
    assert_memory_equal(results, expected, sizeof results);
}

TEST(fixed32_keeps_its_bound)
{
    for (unsigned round = 0; round < 400; round++) {
        uint32_t ranks = ranks_in(round);
        netfold_op op = round % 2 ? NETFOLD_AVG : NETFOLD_SUM;
        int bits = 30 - (int)log2(ranks);
        exact largest = FLT_MIN;

        draw(float32, ranks, 30);
        for (size_t i = 0; i < (size_t)ranks * COUNT; i++) {
            double *input = &inputs[i / COUNT][i % COUNT];

            *input = (float)ldexp(*input, -(int)round / 2); /* down to a block of subnormals */
            largest = fabs(*input) > largest ? fabs(*input) : largest;
        }
        reduce((struct nf_modes){.wire = NF_WIRE_FIXED32}, NETFOLD_FLOAT32, op, ranks);
        for (size_t i = 0; i < COUNT; i++)
            expect_within(i, truth_of(i, op, ranks),
                          largest * ldexp(op == NETFOLD_AVG ? 1 : ranks, -bits) +
                              last_rounding(float32, results[i]),
                          ranks);
    }
}

TEST(bf16_keeps_its_bound)
{
    for (unsigned round = 2; round < 400; round++) {
        uint32_t ranks = ranks_in(round);

        draw(float32, ranks, 1 + round % 10);
        reduce((struct nf_modes){.wire = NF_WIRE_BF16}, NETFOLD_FLOAT32, NETFOLD_SUM, ranks);
        for (size_t i = 0; i < COUNT; i++) {
            struct truth truth = truth_of(i, NETFOLD_SUM, ranks);

            expect_within(i, truth, truth.magnitudes * 2 * 0x1.01p-8 + (ranks + 1) * 0x1p-134,
                          ranks);
        }
    }
}

/* Neither associative nor commutative, so the result spells out the tree. */
static void knot(void *restrict total, const void *restrict input, size_t count)
{
    for (size_t i = 0; i < count; i++)
        ((uint64_t *)total)[i] = nf_mix(((uint64_t *)total)[i]) + 3 * ((const uint64_t *)input)[i];
}

static uint64_t knot_in_pairs(uint32_t children)
{
    uint64_t level[NF_CHILDREN_MAX] = {0};

    for (uint32_t child = 0; child < children; child++)
        level[child] = child + 1;
    for (uint32_t step = 1; step < children; step *= 2) {
        for (uint32_t left = 0; left + step < children; left += 2 * step)
            knot(&level[left], &level[left + step], 1);
    }
    return level[0];
}

TEST(the_pairwise_tree_is_the_same_in_any_order_of_arrival)
{
    static const struct nf_catalog catalog = {1, {{"knot", NETFOLD_UINT64, 8, 1, false, knot}}};

    for (uint32_t round = 0; round < 20 * NF_CHILDREN_MAX; round++) {
        uint32_t children = 1 + round % NF_CHILDREN_MAX;
        _Alignas(16) uint64_t value[2] = {0};
        struct nf_fold fold;
        _Alignas(16) char memory[NF_CHILDREN_MAX / 2 * sizeof value];
        uint32_t stack[NF_CHILDREN_MAX / 2];
        uint32_t held[NF_CHILDREN_MAX / 2];
        struct nf_buffers buffers = {memory, stack, nf_pairwise_pairs(children), sizeof value};
        struct nf_pairwise tree = {&fold, &buffers, held, children};

        assert_true(nf_fold_choose(&fold, nf_kernels_fastest(), &catalog, NETFOLD_UINT64,
                                   NETFOLD_FIRST_PLUGIN_OP));
        fold.count = 1;
        fold.value = value;
        for (uint32_t i = 0; i < buffers.free_count; i++)
            stack[i] = i;
        while ((uint32_t)__builtin_popcountll(tree.arrived) < children) {
            uint64_t child = nf_random(&seed) % children;

            if (!(tree.arrived >> child & 1))
                nf_pairwise_add(&tree, (uint32_t)child, &(uint64_t){child + 1}, 1);
            tree.given = tree.arrived |= UINT64_C(1) << child;
        }
        assert_int_equal(value[0], knot_in_pairs(children));
        assert_int_equal(buffers.free_count, nf_pairwise_pairs(children));
    }
}

static void integer_averages_never_overflow(void **state)
{
    static const uint32_t sizes[] = {1, 2, 7, NF_RANKS_MAX};

    (void)state;
    for (unsigned i = 0; i < (NETFOLD_UINT64 + 1) * NF_LENGTH(sizes); i++) {
        struct nf_sample sample = {.type = i / NF_LENGTH(sizes),
                                   .op = NETFOLD_AVG,
                                   .count = 11,
                                   .ranks = sizes[i % NF_LENGTH(sizes)],
                                   .salt = i};
        const struct nf_codec *codec =
            nf_codec_choose((struct nf_modes){0}, sample.type, sample.op);
        struct nf_coding coding = {NULL, sample.count, sample.ranks, true};
        char vector[8 * COUNT];
        char expected[8 * COUNT];
        char packet[16 * COUNT];
        char total[16 * COUNT];
        struct nf_fold sum = fold_of(codec->type, codec->op, total, sample.count * codec->size);

        for (uint32_t rank = 0; rank < sample.ranks; rank++) {
            nf_sample_input(&sample, rank, vector);
            codec->encode(packet, vector, &coding);
            (rank == 0 ? nf_fold_first : nf_fold_next)(&sum, packet, 1);
        }
        codec->decode(vector, total, &coding);
        nf_sample_result(&sample, expected);
        assert_memory_equal(vector, expected, sample.count * nf_type_size(sample.type));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(invariant_keeps_its_bound),
        cmocka_unit_test(invariant_rounds_correctly_where_the_values_are_near_in_size),
        cmocka_unit_test(invariant_handles_the_edges),
        cmocka_unit_test(the_largest_job_cannot_overflow_a_field),
        cmocka_unit_test(invariant_ignores_the_rounding_mode),
        cmocka_unit_test(integer_averages_never_overflow),
        cmocka_unit_test(fixed32_keeps_its_bound),
        cmocka_unit_test(bf16_keeps_its_bound),
        cmocka_unit_test(the_pairwise_tree_is_the_same_in_any_order_of_arrival),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
