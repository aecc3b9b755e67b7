/* The int8 and int4 wires' kernels, in every instruction set that this processor has. */
#include "base/half.h"
#include "base/numbers.h"
#include "reduce/quantized.h"
#include "reduce/sample.h"
#include "test.h"
#include "tools/sim/quantized_reference.h"

#include <float.h>
#include <math.h>

#define COUNT (NF_EXACT_COUNT_MAX + 1133) /* It ends inside a group. */
#define GROUPS ((COUNT + NF_GROUP - 1) / NF_GROUP)
#define BLOCK_MAX (GROUPS * 34 + 12)
#define RANKS_MAX 32
#define NUMBER 7
#define JUNK 0xa5

/* Each buffer is used from its second byte on, so that none is aligned. */
typedef char vector[1 + COUNT * sizeof(float) + 1];

static const netfold_type types[] = {NETFOLD_FLOAT32, NETFOLD_BFLOAT16, NETFOLD_FLOAT16};
static struct nf_quantizer quantizer;
static unsigned wire;
static uint64_t random_state;
static vector inputs[RANKS_MAX];
static vector output;
static char blocks[RANKS_MAX + 1][1 + BLOCK_MAX];

static void in_every_setting(void (*check)(void))
{
    const struct nf_kernels *sets[NF_KERNEL_SETS_MAX];

    for (unsigned set = nf_kernels_available(sets); set-- > 0;) {
        for (wire = NF_WIRE_INT8; wire <= NF_WIRE_INT4; wire++) {
            for (size_t i = 0; i < NF_LENGTH(types); i++) {
                quantizer = (struct nf_quantizer){
                    sets[set], nf_quantized_choose(wire, types[i], NETFOLD_SUM, COUNT), types[i]};
                random_state = 1;
                check();
            }
        }
    }
}

static int levels(void)
{
    return wire == NF_WIRE_INT8 ? 127 : 7;
}

static uint32_t bits_of(float value)
{
    return (union nf_float_bits){.value = value}.bits;
}

static void put(char *values, size_t index, float value)
{
    nf_sample_store(quantizer.type, values + 1, index, value);
}

static float get(const char *values, size_t index)
{
    union nf_float_bits element = {0};

    memcpy(&element, values + 1 + index * nf_type_size(quantizer.type),
           nf_type_size(quantizer.type));
    if (quantizer.type == NETFOLD_FLOAT32)
        return element.value;
    return (quantizer.type == NETFOLD_FLOAT16 ? nf_from_float16
                                              : nf_from_bfloat16)((uint16_t)element.bits);
}

static float draw_normal(void)
{
    double total = -6;

    for (unsigned i = 0; i < 12; i++)
        total += nf_draw_fraction(&random_state);
    return (float)total;
}

static void fill_normal(uint32_t ranks)
{
    for (size_t i = 0; i < (size_t)ranks * COUNT; i++)
        put(inputs[i / COUNT], i % COUNT, draw_normal());
}

/* Groups of every magnitude, some with zeros, subnormals, the largest value, infinities or NaN. */
static void fill_wild(uint32_t ranks)
{
    static const float odd[] = {0, -0.0F, FLT_TRUE_MIN, FLT_MAX, INFINITY, -INFINITY, NAN, -NAN};

    for (size_t i = 0; i < (size_t)ranks * COUNT; i++) {
        uint64_t kind = nf_mix(i % COUNT / NF_GROUP);
        int exponent = kind % 2 ? (int)(kind / 8 % 290) - 160 : (int)(kind / 8 % 40) - 25;
        bool is_odd = kind / 2 % 4 == 0 && nf_draw_below(&random_state, 20) == 0;

        put(inputs[i / COUNT], i % COUNT,
            is_odd ? odd[nf_draw_below(&random_state, NF_LENGTH(odd))]
                   : ldexpf(draw_normal(), exponent));
    }
}

static char *encode(uint32_t rank)
{
    nf_quantized_encode(&quantizer, blocks[rank] + 1, inputs[rank] + 1, COUNT, 0,
                        nf_quantized_seed(NUMBER, rank));
    return blocks[rank] + 1;
}

/* Leaves the result of a star in `output`. */
static void reduce(uint32_t ranks, bool average)
{
    const void *children[RANKS_MAX];
    struct nf_quantized_inputs all = {
        children, ranks, nf_quantized_size(quantizer.packet_type, COUNT), quantizer.packet_type};

    for (uint32_t rank = 0; rank < ranks; rank++)
        children[rank] = encode(rank);
    nf_quantized_fold(quantizer.kernels, blocks[RANKS_MAX] + 1, &all, average ? ranks : 1);
    assert_true(nf_quantized_is_valid(all.packet_type, blocks[RANKS_MAX] + 1, all.size));
    nf_quantized_decode(&quantizer, output + 1, blocks[RANKS_MAX] + 1, 0, COUNT);
}

static size_t group_end(size_t first)
{
    return nf_min(first + NF_GROUP, COUNT);
}

static void compare_with_reference(uint32_t ranks, bool average)
{
    struct nf_reference_call call = {levels(), average, NUMBER};
    static vector expected;

    fill_wild(ranks);
    reduce(ranks, average);
    for (size_t first = 0; first < COUNT; first += NF_GROUP, call.position++) {
        struct nf_reference_group groups[RANKS_MAX] = {0};

        for (uint32_t rank = 0; rank < ranks; rank++) {
            for (size_t i = first; i < group_end(first); i++)
                groups[rank].values[i - first] = get(inputs[rank], i);
            nf_reference_send(&call, rank, &groups[rank]);
        }
        struct nf_reference_group total = nf_reference_fold(&call, groups, ranks, true);
        for (size_t i = first; i < group_end(first); i++)
            put(expected, i, total.values[i - first]);
    }
    assert_memory_equal(output + 1, expected + 1, (size_t)COUNT * nf_type_size(quantizer.type));
}

static void check_reference(void)
{
    compare_with_reference(1, false);
    compare_with_reference(2, false);
    compare_with_reference(7, true);
}

TEST(every_kernel_set_has_the_bits_of_the_reference)
{
    in_every_setting(check_reference);
}

static float top_of(const char *values, size_t first)
{
    float top = 0;

    for (size_t i = first; i < group_end(first); i++)
        top = isfinite(get(values, i)) ? fmaxf(top, fabsf(get(values, i))) : top;
    return top;
}

static double exact_sum(uint32_t ranks, size_t index)
{
    double sum = 0;

    for (uint32_t rank = 0; rank < ranks; rank++)
        sum += get(inputs[rank], index);
    return sum;
}

/* Checks each element's bound, and returns the error's norm over the sum's. */
static double relative_error(uint32_t ranks)
{
    double error = 0;
    double norm = 0;

    fill_normal(ranks);
    reduce(ranks, false);
    for (size_t i = 0; i < COUNT; i++) {
        double sum = exact_sum(ranks, i);
        double tops = 0;

        for (uint32_t rank = 0; rank < ranks; rank++)
            tops += top_of(inputs[rank], i - i % NF_GROUP);
        assert_true(fabs(get(output, i) - sum) <= nf_reference_bound(levels(), tops, 1));
        error += pow(get(output, i) - sum, 2);
        norm += sum * sum;
    }
    return sqrt(error / norm);
}

static void check_error(void)
{
    double few = relative_error(8);
    double many = relative_error(RANKS_MAX);

    assert_true(few < 1.45 / levels() && many < 1.05 * few);
}

TEST(the_error_keeps_its_bound_and_does_not_grow_with_the_ranks)
{
    in_every_setting(check_error);
}

/* Rounding to nearest would give 0 each time. */
static void check_bias(void)
{
    double sum = 0;

    for (size_t i = 0; i < COUNT; i++)
        put(inputs[0], i, i % NF_GROUP == 0 ? (float)levels() : -0.25F);
    reduce(1, false);
    for (size_t i = 0; i < COUNT; i++)
        sum += i % NF_GROUP == 0 ? 0 : get(output, i);
    size_t elements = COUNT - GROUPS;
    assert_float_equal(sum / (float)elements, -0.25, 0.02);
}

TEST(rounding_has_no_bias)
{
    in_every_setting(check_bias);
}

static void check_not_finite(void)
{
    fill_normal(3);
    put(inputs[0], 3, INFINITY);
    put(inputs[1], 20, -INFINITY);
    put(inputs[2], 21, NAN);
    put(inputs[0], COUNT - 1, INFINITY);
    put(inputs[2], COUNT - 1, -INFINITY);
    reduce(3, true);
    assert_true(get(output, 3) == INFINITY && get(output, 20) == -INFINITY);
    assert_true(isnan(get(output, 21)) && isnan(get(output, COUNT - 1)));
    for (size_t i = 0; i < COUNT; i++) {
        double average = exact_sum(3, i) / 3;

        assert_true(!isfinite(average) || fabs(get(output, i) - average) < 8.0 / (levels() - 1));
    }
}

TEST(infinities_and_nan_survive_and_spare_their_neighbours)
{
    in_every_setting(check_not_finite);
}

static void check_zeros(void)
{
    static const char zeros[BLOCK_MAX];
    size_t prefix = sizeof(struct nf_quantized_prefix);
    size_t size = nf_quantized_size(quantizer.packet_type, COUNT) - prefix;

    for (size_t i = 0; i < 2 * (size_t)COUNT; i++)
        put(inputs[i / COUNT], i % COUNT, i % 3 ? 0 : -0.0F);
    reduce(2, true);
    assert_memory_equal(blocks[0] + 1 + prefix, zeros, size);
    assert_memory_equal(blocks[RANKS_MAX] + 1 + prefix, zeros, size);
}

TEST(zeros_travel_as_zero_bytes)
{
    in_every_setting(check_zeros);
}

static void check_cuts(void)
{
    size_t size = nf_type_size(quantizer.type);
    static vector part;

    fill_wild(1);
    reduce(1, false);
    for (unsigned trial = 0; trial < 100; trial++) {
        uint32_t first = NF_GROUP * (uint32_t)nf_draw_below(&random_state, GROUPS);
        uint32_t skipped = (uint32_t)nf_draw_below(&random_state, COUNT - first);
        uint32_t count = (uint32_t)nf_draw_below(&random_state, COUNT - first - skipped + 1);

        memset(part, JUNK, sizeof part);
        nf_quantized_encode(&quantizer, blocks[0], inputs[0] + 1 + first * size, COUNT - first,
                            first, nf_quantized_seed(NUMBER, 0));
        nf_quantized_decode(&quantizer, part, blocks[0], skipped, count);
        assert_memory_equal(part, output + 1 + (first + skipped) * size, count * size);
        assert_int_equal((uint8_t)part[count * size], JUNK);
    }
}

TEST(the_bits_do_not_depend_on_where_blocks_start)
{
    in_every_setting(check_cuts);
}

TEST(a_malformed_block_is_refused)
{
    quantizer = (struct nf_quantizer){nf_kernels_fastest(), NF_TYPE_INT8_GROUPS, NETFOLD_FLOAT32};
    uint32_t size = nf_quantized_size(NF_TYPE_INT8_GROUPS, COUNT);
    uint32_t too_many = sizeof(float) * GROUPS * NF_GROUP + 1;
    uint16_t infinity = 0xff80;

    fill_wild(1);
    char *block = encode(0);
    assert_true(nf_quantized_is_valid(NF_TYPE_INT8_GROUPS, block, size));
    assert_int_equal(nf_quantized_saving(NF_TYPE_INT8_GROUPS, block, size), 4 * COUNT - size);
    assert_int_equal(nf_quantized_saving(NETFOLD_FLOAT32, block, size), 0);
    assert_false(nf_quantized_is_valid(NF_TYPE_INT4_GROUPS, block, size));
    for (uint32_t cut = 1; cut <= size; cut++)
        assert_false(nf_quantized_is_valid(NF_TYPE_INT8_GROUPS, block, size - cut));
    memcpy(block + size - nf_group_size(8), &infinity, sizeof infinity);
    assert_false(nf_quantized_is_valid(NF_TYPE_INT8_GROUPS, block, size));
    block = encode(0);
    memcpy(block + offsetof(struct nf_quantized_prefix, plain_size), &too_many, sizeof too_many);
    assert_false(nf_quantized_is_valid(NF_TYPE_INT8_GROUPS, block, size));
}

TEST(only_large_sums_of_the_narrow_floats_are_quantized)
{
    for (unsigned mode = 0; mode <= NF_WIRE_COUNT; mode++) {
        bool is_lossy = mode == NF_WIRE_INT8 || mode == NF_WIRE_INT4;
        bool has_codec = mode == NF_WIRE_BF16 || mode == NF_WIRE_FIXED32;
        struct nf_modes modes = {.wire = (uint8_t)mode};

        assert_int_equal(nf_quantized_choose(mode, NETFOLD_COMPLEX64, NETFOLD_AVG, 4097) != 0,
                         is_lossy);
        assert_int_equal(nf_quantized_choose(mode, NETFOLD_FLOAT32, NETFOLD_SUM, 4096), 0);
        assert_int_equal(nf_quantized_choose(mode, NETFOLD_FLOAT32, NETFOLD_MAX, COUNT), 0);
        assert_int_equal(nf_quantized_choose(mode, NETFOLD_FLOAT64, NETFOLD_SUM, COUNT), 0);
        assert_int_equal(nf_quantized_choose(mode, NETFOLD_INT32, NETFOLD_SUM, COUNT), 0);
        assert_int_equal(nf_codec_choose(modes, NETFOLD_FLOAT32, NETFOLD_SUM) != NULL, has_codec);
    }
}

/* ---- Error feedback ---- */

static float residual[COUNT];

static void feed_back(void)
{
    nf_quantized_feed_back(quantizer.kernels, wire, quantizer.type, inputs[0] + 1, residual, COUNT);
}

/* What docs/precision.md promises to travel exactly. */
static bool is_promised(size_t first)
{
    for (size_t i = first; i < group_end(first); i++) {
        if (!isfinite(get(inputs[0], i)))
            return false;
    }
    return quantizer.type != NETFOLD_FLOAT16 || top_of(inputs[0], first) >= 0x1p-14F;
}

static void check_feedback(void)
{
    static float wanted[COUNT];
    bool is_too_coarse = wire == NF_WIRE_INT8 && quantizer.type != NETFOLD_FLOAT32;

    memset(residual, 0, sizeof residual);
    for (unsigned step = 0; step < 10; step++) {
        fill_wild(1);
        for (size_t i = 0; i < COUNT; i++)
            wanted[i] = get(inputs[0], i) + residual[i];
        feed_back();
        reduce(1, false);
        for (size_t i = 0; i < COUNT; i++) {
            float kept = get(inputs[0], i);

            assert_true(residual[i] == (isfinite(kept) ? wanted[i] - kept : 0));
            assert_true(isfinite(wanted[i]) || kept == wanted[i] ||
                        (isnan(kept) && isnan(wanted[i])));
            if (!is_too_coarse && is_promised(i - i % NF_GROUP))
                assert_int_equal(bits_of(get(output, i) + 0), bits_of(kept + 0));
        }
    }
}

TEST(the_wire_carries_what_feedback_keeps_and_the_residual_has_the_rest)
{
    in_every_setting(check_feedback);
}

/* The same gradient comes each step, and most of its elements are below half a step. */
static void check_residual(void)
{
    memset(residual, 0, sizeof residual);
    fill_normal(2);
    for (unsigned step = 0; step < 50; step++) {
        for (size_t i = 0; i < COUNT; i++)
            put(inputs[0], i, i % NF_GROUP == 0 ? 8 : get(inputs[1], i) / 64);
        feed_back();
    }
    for (size_t i = 0; i < COUNT; i++)
        assert_true(fabsf(residual[i]) <= 0.55F * 8 / (float)levels());
}

TEST(the_residual_stays_within_half_a_step)
{
    in_every_setting(check_residual);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kernel_set_has_the_bits_of_the_reference),
        cmocka_unit_test(the_error_keeps_its_bound_and_does_not_grow_with_the_ranks),
        cmocka_unit_test(rounding_has_no_bias),
        cmocka_unit_test(infinities_and_nan_survive_and_spare_their_neighbours),
        cmocka_unit_test(zeros_travel_as_zero_bytes),
        cmocka_unit_test(the_bits_do_not_depend_on_where_blocks_start),
        cmocka_unit_test(a_malformed_block_is_refused),
        cmocka_unit_test(only_large_sums_of_the_narrow_floats_are_quantized),
        cmocka_unit_test(the_wire_carries_what_feedback_keeps_and_the_residual_has_the_rest),
        cmocka_unit_test(the_residual_stays_within_half_a_step),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
