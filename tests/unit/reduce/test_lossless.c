/* The lossless codec in each instruction set, against a plain decoder. Every buffer ends at a page
 * that cannot be touched, so that reading or writing beyond it is a fault. */
#include "base/half.h"
#include "base/numbers.h"
#include "reduce/lossless_sets.h"
#include "support/lossless_reference.h"
#include "test.h"

#include <math.h>
#include <sys/mman.h>

#define BLOCK 1440
#define GUARDED_SIZE (64 * NF_KIB) /* A multiple of every page size. */

/* What a gradient's elements are made of. */
enum precision {
    FLOAT16,
    BFLOAT16,
    FLOAT32,
    FLOAT64,
    AUTOCAST,
    AUTOCAST_SUM,
    PRECISIONS
};

static const unsigned type_of[PRECISIONS] = {NETFOLD_FLOAT16, NETFOLD_BFLOAT16, NETFOLD_FLOAT32,
                                             NETFOLD_FLOAT64, NETFOLD_FLOAT32,  NETFOLD_FLOAT32};

static const struct nf_lossless_set *sets[NF_KERNEL_SETS_MAX];
static unsigned set_count;
static uint8_t *input_end;
static uint8_t *output;
static uint8_t payload[NF_LOSSLESS_MAX + 8];
static uint8_t encoded[NF_LOSSLESS_BUFFER];
static unsigned methods_seen;
static uint64_t seed;

static uint8_t *map_until_guard(void)
{
    uint8_t *start =
        mmap(NULL, 2 * GUARDED_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (start == MAP_FAILED || mprotect(start + GUARDED_SIZE, GUARDED_SIZE, PROT_NONE) != 0)
        abort();
    return start + GUARDED_SIZE;
}

static const uint8_t *guarded(const uint8_t *bytes, size_t size)
{
    return memcpy(input_end - size, bytes, size);
}

/* Every set must agree with the reference. Returns the length, and leaves the bytes in `output`. */
static size_t decode(const uint8_t *bytes, size_t size)
{
    static uint8_t expected[NF_LOSSLESS_MAX];
    size_t length = reference_decode(expected, bytes, size, &methods_seen);

    for (unsigned i = 0; i < set_count; i++) {
        memset(output, 0xa5, length);
        assert_int_equal(sets[i]->decode(output, guarded(bytes, size), size), length);
        assert_true(memcmp(output, expected, length) == 0);
    }
    return length;
}

/* Every set must give the same bytes, whatever was in its buffer, and they must decode to the
 * payload. Returns their size, and leaves them in `encoded`. */
static size_t round_trip(size_t length, unsigned type)
{
    size_t size = nf_lossless_encode(encoded, payload, length, type);

    for (unsigned i = 0; i < set_count; i++) {
        memset(output, (int)(length + i), length);
        assert_int_equal(sets[i]->encode(output, guarded(payload, length), length, type), size);
        assert_true(memcmp(output, encoded, size) == 0);
    }
    if (size > 0) {
        assert_int_equal(decode(encoded, size), length);
        assert_true(memcmp(output, payload, length) == 0);
    }
    return size;
}

static double draw_normal(void)
{
    double radius = sqrt(-2 * log(1 - nf_draw_fraction(&seed)));

    return radius * cos(2 * M_PI * nf_draw_fraction(&seed));
}

/* The logarithm of an element's scale has the standard deviation `spread`. */
static uint64_t draw_element(enum precision precision, double scale, double spread)
{
    scale *= spread > 0 ? exp2(spread * draw_normal()) : 1;
    union {
        double value;
        uint64_t bits;
    } wide = {scale * draw_normal()};
    union nf_float_bits narrow = {(float)wide.value};

    if (precision == FLOAT64)
        return wide.bits;
    if (precision == FLOAT16)
        return nf_to_float16(narrow.value);
    if (precision == BFLOAT16)
        return nf_to_bfloat16(narrow.value);
    if (precision != FLOAT32)
        narrow.value = nf_from_bfloat16(nf_to_bfloat16(narrow.value));
    for (unsigned rank = 1; precision == AUTOCAST_SUM && rank < 8; rank++)
        narrow.value += nf_from_bfloat16(nf_to_bfloat16((float)(scale * draw_normal())));
    return narrow.bits;
}

static void fill_gradient(size_t length, enum precision precision, double scale, double spread)
{
    size_t width = nf_type_size(type_of[precision]);

    for (size_t at = 0; at < length; at += width) {
        uint64_t bits = draw_element(precision, scale, spread);

        memcpy(payload + at, &bits, width);
    }
}

/* Only the bits of `mask` vary in each 8 bytes. */
static void fill_random(size_t length, uint64_t mask, uint64_t constant)
{
    for (size_t at = 0; at < length; at += 8) {
        uint64_t bits = (nf_random(&seed) & mask) | (constant & ~mask);

        memcpy(payload + at, &bits, 8);
    }
}

/* An infinity or a NaN with any payload, a subnormal, a zero of either sign, or any bits. */
static uint64_t draw_special(unsigned type)
{
    unsigned bits = 8 * nf_type_size(type);
    unsigned exponent_bits = type == NETFOLD_FLOAT16 ? 5 : type == NETFOLD_FLOAT64 ? 11 : 8;
    uint64_t sign = UINT64_C(1) << (bits - 1);
    uint64_t exponent = sign - (sign >> exponent_bits);
    uint64_t any = nf_random(&seed);
    const uint64_t specials[] = {any | exponent, (any & sign) | exponent, any & ~exponent,
                                 any & sign, any};

    return specials[nf_draw_below(&seed, NF_LENGTH(specials))];
}

static void scatter_specials(size_t length, unsigned type)
{
    size_t width = nf_type_size(type);

    for (uint64_t left = (length / width) >> nf_draw_below(&seed, 10); left > 0; left--) {
        uint64_t bits = draw_special(type);

        memcpy(payload + nf_draw_below(&seed, length / width) * width, &bits, width);
    }
}

static void scatter_runs_of_zeros(size_t length, size_t width)
{
    uint64_t longest = UINT64_C(1) << nf_draw_below(&seed, 11);
    uint64_t widest_gap = UINT64_C(1) << nf_draw_below(&seed, 11);

    for (size_t at = 0; at < length; at += width * (1 + nf_draw_below(&seed, widest_gap))) {
        size_t size = nf_min(width * nf_draw_below(&seed, longest + 1), length - at);

        memset(payload + at, 0, size);
        at += size;
    }
}

/* Returns a hint, which is sometimes wrong. */
static unsigned fill_anything(size_t length)
{
    enum precision precision = (enum precision)nf_draw_below(&seed, PRECISIONS);
    unsigned type = type_of[precision];
    uint64_t traits = nf_random(&seed);

    if (traits % 4 == 0)
        fill_random(length, nf_random(&seed) >> (traits >> 8) % 64, traits >> 16 & 1 ? seed : 0);
    else
        fill_gradient(length, precision, exp2(12 - (double)(traits >> 8 & 31)),
                      (double)(traits >> 16 & 7) * (double)(traits >> 19 & 3) / 2);
    if (traits & 4)
        scatter_specials(length, type);
    if (traits & 8)
        scatter_runs_of_zeros(length, traits & 0x30 ? nf_type_size(type) : 1);
    return traits & 0xc0 ? type : (unsigned)(traits >> 32) % (2 * NF_TYPE_COUNT);
}

TEST(every_length_survives)
{
    seed = 1;
    for (size_t length = 0; length <= NF_LOSSLESS_MAX; length++) {
        static unsigned type;

        /* Drawing takes most of the time, so long payloads share their elements. */
        if (length < 1024 || length % 16 == 0)
            type = fill_anything(nf_min(length + 15, NF_LOSSLESS_MAX));
        assert_true(round_trip(length, type) < nf_max(length, 1));
    }
}

TEST(any_mixture_survives_and_uses_every_method)
{
    seed = 2;
    methods_seen = 0;
    for (unsigned trial = 0; trial < 4000; trial++)
        round_trip(BLOCK, fill_anything(BLOCK));
    assert_int_equal(methods_seen, (1U << REFERENCE_METHODS) - 1);
}

/* Each of them lies among ordinary values, so that its payload shrinks. */
TEST(every_pattern_of_the_top_16_bits_survives)
{
    seed = 3;
    for (enum precision precision = FLOAT16; precision <= FLOAT64; precision++) {
        size_t width = nf_type_size(type_of[precision]);

        fill_gradient(NF_LOSSLESS_MAX, precision, 1, 0);
        for (unsigned first = 0; first < 65536; first += 128) {
            for (unsigned i = 0; i < 128; i++) {
                uint16_t top = (uint16_t)(first + i);

                memcpy(payload + (7 * i + 1) * width - 2, &top, 2);
            }
            assert_true(round_trip(NF_LOSSLESS_MAX, type_of[precision]) > 0);
        }
    }
}

/* The encoder judges a plane by 8 pieces of 8 values. Here those alone are regular, so its choice
 * takes more room than the raw plane. */
TEST(a_misleading_sample_overruns_nothing)
{
    const size_t count = NF_LOSSLESS_MAX / 2;

    seed = 4;
    for (unsigned trial = 0; trial < 64; trial++) {
        fill_random(NF_LOSSLESS_MAX, UINT64_MAX, 0);
        for (size_t i = 0; i < 64; i++) {
            uint16_t regular = (uint16_t)(nf_random(&seed) & 0x8000U >> trial % 16);

            memcpy(payload + 2 * (i / 8 * ((count - 8) / 7) + i % 8), &regular, 2);
        }
        round_trip(NF_LOSSLESS_MAX, NETFOLD_BFLOAT16);
    }
}

static double bits_of_an_element(enum precision precision, unsigned hint)
{
    const unsigned blocks = 100;
    size_t total = 0;

    for (unsigned i = 0; i < blocks; i++) {
        fill_gradient(BLOCK, precision, exp2(-(double)i / 16), 0);
        size_t size = round_trip(BLOCK, hint);

        total += size > 0 ? size : BLOCK;
    }
    return 8.0 * (double)total * nf_type_size(type_of[precision]) / (blocks * BLOCK);
}

TEST(normal_values_shrink_with_or_without_their_type)
{
    static const double most[PRECISIONS] = {14.2, 10.8, 26.9, 56.8, 10.9, 18.2};

    seed = 5;
    for (enum precision precision = 0; precision < PRECISIONS; precision++) {
        double typed = bits_of_an_element(precision, type_of[precision]);
        double guessed = bits_of_an_element(precision, NETFOLD_UINT8);

        if (typed > most[precision] || guessed > most[precision])
            fail_msg("precision %d takes %.2f bits, or %.2f as bytes", precision, typed, guessed);
    }
}

TEST(zeros_take_almost_nothing_in_any_type)
{
    seed = 6;
    for (unsigned type = 0; type < 256; type++) {
        memset(payload, 0, sizeof payload);
        assert_int_equal(round_trip(NF_LOSSLESS_MAX - type, type), 3);
        fill_random(400, UINT64_MAX, 0);
        assert_in_range(round_trip(BLOCK, type), 400, 420);
    }
}

TEST(random_bits_and_overlong_payloads_are_left_alone)
{
    seed = 7;
    for (unsigned type = 0; type < 256; type++) {
        fill_random(BLOCK, UINT64_MAX, 0);
        assert_int_equal(round_trip(BLOCK, type), 0);
    }
    memset(payload, 0, sizeof payload);
    assert_int_equal(round_trip(NF_LOSSLESS_MAX + 1, NETFOLD_FLOAT32), 0);
}

/* The example in docs/protocol.md. */
TEST(the_documented_example_decodes)
{
    static const uint8_t example[] = {0x20, 0x00, 0x82, 0x03, 0x04, 0x01,
                                      0x61, 0x7f, 0x0a, 0x0c, 0x02};
    static const uint16_t values[16] = {0, 0, 0x3f80, 0x3f00, 0x4000, 0x4080, 0x3f80, 0x3f80};

    assert_int_equal(decode(example, sizeof example), sizeof values);
    assert_memory_equal(output, values, sizeof values);
}

TEST(malformed_headers_are_refused)
{
    static const struct {
        uint8_t bytes[8];
        size_t size;
    } cases[] = {
        {{0, 0, 0}, 3},                /* No length. */
        {{3, 0, 0}, 3},                /* It is no smaller than the original. */
        {{0xe1, 0x22, 0}, 3},          /* The length is one over the limit. */
        {{64, 0, 0, 0}, 4},            /* Something follows a payload of zeros. */
        {{64, 0, 0x80}, 3},            /* A zero map without a width. */
        {{64, 0, 3, 0x11, 0}, 5},      /* An unknown width. */
        {{64, 0, 2, 0x1d}, 4},         /* An unknown method. */
        {{8, 0, 2, 0x12, 1, 1, 0}, 7}, /* A bit both varies and is constant. */
    };

    for (size_t i = 0; i < NF_LENGTH(cases); i++)
        assert_int_equal(decode(cases[i].bytes, cases[i].size), 0);
}

TEST(truncated_and_extended_input_is_refused)
{
    seed = 8;
    for (unsigned trial = 0; trial < 100; trial++) {
        size_t length = 1 + nf_draw_below(&seed, 600);
        size_t size = round_trip(length, fill_anything(length));

        for (size_t other = 0; size > 0 && other <= size + 2; other++)
            assert_int_equal(decode(encoded, other), other == size ? length : 0);
    }
}

TEST(corrupt_input_is_decoded_as_the_reference_does)
{
    unsigned outcomes[2] = {0};

    seed = 9;
    for (unsigned trial = 0; trial < 400; trial++) {
        size_t length = 1 + nf_draw_below(&seed, trial % 8 == 0 ? NF_LOSSLESS_MAX : BLOCK);
        size_t size = round_trip(length, fill_anything(length));

        for (unsigned flip = 0; size > 0 && flip < 20; flip++) {
            size_t at = nf_draw_below(&seed, flip % 2 == 0 ? size : nf_min(size, 12));
            uint8_t bit = (uint8_t)(1U << nf_draw_below(&seed, 8));

            encoded[at] ^= bit;
            outcomes[decode(encoded, size) > 0]++;
            encoded[at] ^= bit;
        }
    }
    assert_true(outcomes[0] > 1000 && outcomes[1] > 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_length_survives),
        cmocka_unit_test(any_mixture_survives_and_uses_every_method),
        cmocka_unit_test(every_pattern_of_the_top_16_bits_survives),
        cmocka_unit_test(a_misleading_sample_overruns_nothing),
        cmocka_unit_test(normal_values_shrink_with_or_without_their_type),
        cmocka_unit_test(zeros_take_almost_nothing_in_any_type),
        cmocka_unit_test(random_bits_and_overlong_payloads_are_left_alone),
        cmocka_unit_test(the_documented_example_decodes),
        cmocka_unit_test(malformed_headers_are_refused),
        cmocka_unit_test(truncated_and_extended_input_is_refused),
        cmocka_unit_test(corrupt_input_is_decoded_as_the_reference_does),
    };

    set_count = nf_lossless_available(sets);
    for (unsigned i = 0; i < set_count; i++)
        print_message("testing the %s codec\n", sets[i]->name);
    input_end = map_until_guard();
    output = map_until_guard() - NF_LOSSLESS_BUFFER;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
