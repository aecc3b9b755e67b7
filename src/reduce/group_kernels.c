/* Plain loops that the compiler vectorises. The build compiles this file once for each instruction
 * set, and forbids fused multiply-adds, which would round differently. */
#include "reduce/group_kernels.h"
#include "base/half.h"
#include "reduce/anywhere.h"

#include <stdbool.h>
#include <string.h>

/* Each caller passes a constant width, and gets loops of its own. */
#define SPECIALISED static inline __attribute__((always_inline))
/* GCC would unroll a short loop first, and then fail to vectorise what that leaves. */
#ifdef __clang__
#define VECTOR_LOOP
#else
#define VECTOR_LOOP _Pragma("GCC unroll 1")
#endif

#define HALF_GROUP (NF_GROUP / 2)
#define ESCAPED 0x8000U /* The sign bit of a scale. */
#define BFLOAT16_PRECISION 8
/* A value is first rounded to so many fractional bits of its scale, and noise decides on those. */
#define FRACTION_BITS 8
#define ONE_HALF (1U << (FRACTION_BITS - 1))
#define SCALE_MIN 0x1p-119F /* 2^FRACTION_BITS over a smaller scale would overflow. */
#define QUIET_NAN 0x7fc00000U

static inline uint32_t bits_of(float value)
{
    return (union nf_float_bits){.value = value}.bits;
}

static inline float float_of(uint32_t bits)
{
    return (union nf_float_bits){.bits = bits}.value;
}

static inline bool is_finite(uint32_t bits)
{
    return (int32_t)(bits & INT32_MAX) < (int32_t)NF_FLOAT_INFINITY;
}

/* Returns the bits of the group's largest magnitude. A NaN is the largest of all. */
static inline uint32_t top_of(const f32 *values)
{
    int32_t top = 0;

    for (size_t i = 0; i < NF_GROUP; i++) {
        int32_t magnitude = ((const i32 *)values)[i] & INT32_MAX;

        top = magnitude > top ? magnitude : top;
    }
    return (uint32_t)top;
}

/* Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the low bits. The noise is less than
 * one step, so a value that is a multiple of the scale keeps its code. */
static inline int8_t code_of(float value, float factor, uint8_t noise)
{
    uint16_t fixed = (uint16_t)bits_of(value * factor + 0x1.8p23F);

    return (int8_t)((uint16_t)(fixed + noise) >> FRACTION_BITS);
}

/* ---- Three loops that cross lanes, for which compilers take many more steps on x86 ---- */

#if defined(__AVX2__)
#include <immintrin.h>
#define LANES 8

static inline __m256i load(const void *place)
{
    return _mm256_loadu_si256(place);
}

static inline __m256i larger_magnitude(const f32 *values)
{
    __m256i mask = _mm256_set1_epi32(INT32_MAX);

    return _mm256_max_epi32(_mm256_and_si256(load(values), mask),
                            _mm256_and_si256(load(values + LANES), mask));
}

/* Each half of the result has two candidates for the top of each of two groups, in turn. */
static inline __m256i tops_of_two(const f32 *values)
{
    __m256i first = _mm256_max_epi32(larger_magnitude(values), larger_magnitude(values + 16));
    __m256i second = _mm256_max_epi32(larger_magnitude(values + 32), larger_magnitude(values + 48));

    return _mm256_max_epi32(_mm256_unpacklo_epi32(first, second),
                            _mm256_unpackhi_epi32(first, second));
}

static inline void find_tops(uint32_t *tops, const f32 *values, size_t groups)
{
    for (; groups >= 4; groups -= 4, tops += 4, values += (size_t)4 * NF_GROUP) {
        __m256i first = tops_of_two(values);
        __m256i second = tops_of_two(values + (size_t)2 * NF_GROUP);
        __m256i all = _mm256_max_epi32(_mm256_unpacklo_epi64(first, second),
                                       _mm256_unpackhi_epi64(first, second));

        _mm_storeu_si128((void *)tops, _mm_max_epi32(_mm256_castsi256_si128(all),
                                                     _mm256_extracti128_si256(all, 1)));
    }
    for (size_t group = 0; group < groups; group++)
        tops[group] = top_of(values + group * NF_GROUP);
}

/* Packing works within halves of a vector. So this has the elements 0-3, 8-11, 4-7 and 12-15. */
static inline __m256i sixteen_codes(const f32 *values, __m256 factor, __m256i noise)
{
    __m256i first = _mm256_cvtps_epi32(_mm256_mul_ps((__m256)load(values), factor));
    __m256i second = _mm256_cvtps_epi32(_mm256_mul_ps((__m256)load(values + LANES), factor));

    return _mm256_srai_epi16(_mm256_add_epi16(_mm256_packs_epi32(first, second), noise),
                             FRACTION_BITS);
}

static inline void find_codes(i8 *restrict codes, const f32 *restrict values, float factor,
                              const u8 *restrict noise)
{
    __m256 factors = _mm256_set1_ps(factor);
    __m256i zero = _mm256_setzero_si256();
    __m256i dealt =
        _mm256_permutevar8x32_epi32(load(noise), _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7));
    __m256i packed = _mm256_packs_epi16(
        sixteen_codes(values, factors, _mm256_unpacklo_epi8(dealt, zero)),
        sixteen_codes(values + HALF_GROUP, factors, _mm256_unpackhi_epi8(dealt, zero)));

    _mm256_storeu_si256((void *)codes, _mm256_permutevar8x32_epi32(
                                           packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

/* The stores are as wide as the loads that follow, which would otherwise stall. */
static inline void widen_bytes(int32_t *restrict wide, const i8 *restrict bytes, size_t count)
{
#if defined(__AVX512F__)
    for (size_t i = 0; i < count; i += (size_t)2 * LANES)
        _mm512_storeu_si512(wide + i,
                            _mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)(bytes + i))));
#else
    for (size_t i = 0; i < count; i += LANES)
        _mm256_storeu_si256((void *)(wide + i),
                            _mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)(bytes + i))));
#endif
}
#else
static inline void find_tops(uint32_t *tops, const f32 *values, size_t groups)
{
    for (size_t group = 0; group < groups; group++)
        tops[group] = top_of(values + group * NF_GROUP);
}

static inline void find_codes(i8 *restrict codes, const f32 *restrict values, float factor,
                              const u8 *restrict noise)
{
    for (size_t i = 0; i < NF_GROUP; i++)
        codes[i] = code_of(values[i], factor, noise[i]); // NOLINT(*.CallAndMessage): all is set
}

static inline void widen_bytes(int32_t *restrict wide, const i8 *restrict bytes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        wide[i] = (int32_t)bytes[i];
}
#endif

/* ---- Scales ---- */

/* Returns top / levels with `precision` significant bits, rounded up or else to nearest. */
static inline float scale_for(uint32_t top, int levels, unsigned precision, bool upwards)
{
    uint32_t least = bits_of(SCALE_MIN * (float)levels);
    uint32_t unit = 1U << (24 - precision);
    uint32_t exact = bits_of(float_of(top > least ? top : least) / (float)levels);

    return float_of((exact + (upwards ? unit - 1 : unit / 2)) & -unit);
}

static inline float factor_for(float scale)
{
    return (float)(1U << FRACTION_BITS) / scale;
}

struct scales {
    uint32_t tops[NF_GROUPS_MAX];
    float values[NF_GROUPS_MAX];
    float factors[NF_GROUPS_MAX];
};

/* The divisions have a loop of their own, so that a vector holds those of several groups. */
SPECIALISED void choose_scales(struct scales *scales, const f32 *values, size_t groups, int levels,
                               unsigned precision, bool upwards)
{
    find_tops(scales->tops, values, groups);
    for (size_t group = 0; group < groups; group++) {
        scales->values[group] = scale_for(scales->tops[group], levels, precision, upwards);
        scales->factors[group] = factor_for(scales->values[group]);
    }
}

/* ---- Encoding ---- */

/* Chris Wellons's lowbias32. */
static inline uint32_t hash(uint32_t value)
{
    value = (value ^ value >> 16) * 0x7feb352dU;
    value = (value ^ value >> 15) * 0x846ca68bU;
    return value ^ value >> 16;
}

SPECIALISED void write_group(u8 *restrict wire, uint32_t scale, const int8_t *restrict codes,
                             unsigned bits)
{
    *(u16 *)wire = (uint16_t)scale;
    wire += sizeof(uint16_t);
    if (bits == 8) {
        memcpy(wire, codes, NF_GROUP);
        return;
    }
    VECTOR_LOOP
    for (size_t i = 0; i < HALF_GROUP; i++)
        wire[i] = (uint8_t)((codes[i] & 0xf) | (uint8_t)codes[i + HALF_GROUP] << 4);
}

/* A group of zeros has the scale 0, so that all its bytes are zero. */
static inline uint32_t scale_field(uint32_t top, float scale)
{
    return top > 0 ? bits_of(scale) >> 16 : 0;
}

static void encode_escaped(u8 *wire, const f32 *values, const u8 *noise, unsigned bits)
{
    int levels = nf_group_levels(bits);
    float finite[NF_GROUP];
    int8_t codes[NF_GROUP];

    for (size_t i = 0; i < NF_GROUP; i++)
        finite[i] = is_finite(bits_of(values[i])) ? values[i] : 0;
    uint32_t top = top_of(finite);
    float scale = scale_for(top, levels - 1, BFLOAT16_PRECISION, true);

    find_codes(codes, finite, factor_for(scale), noise);
    for (size_t i = 0; i < NF_GROUP; i++) {
        if (!is_finite(bits_of(values[i])))
            codes[i] = (int8_t)(values[i] > 0 ? levels : values[i] < 0 ? -levels : -levels - 1);
    }
    write_group(wire, scale_field(top, scale) | ESCAPED, codes, bits);
}

SPECIALISED void encode(u8 *restrict wire, const f32 *restrict values, size_t groups,
                        uint32_t counter, unsigned bits)
{
    uint32_t hashes[NF_GROUPS_MAX * NF_GROUP_HASHES];
    struct scales scales;

    choose_scales(&scales, values, groups, nf_group_levels(bits), BFLOAT16_PRECISION, true);
    for (uint32_t i = 0; i < groups * NF_GROUP_HASHES; i++)
        hashes[i] = hash(counter + i);
    for (size_t group = 0; group < groups; group++) {
        const u8 *noise = (const u8 *)hashes + group * NF_GROUP;
        uint32_t top = scales.tops[group];
        int8_t codes[NF_GROUP];

        if (is_finite(top)) {
            find_codes(codes, values, scales.factors[group], noise);
            write_group(wire, scale_field(top, scales.values[group]), codes, bits);
        } else {
            encode_escaped(wire, values, noise, bits);
        }
        values += NF_GROUP;
        wire += nf_group_size(bits);
    }
}

/* ---- Decoding ---- */

SPECIALISED void read_codes(int32_t *restrict codes, const u8 *restrict wire, unsigned bits)
{
    const i8 *bytes = (const i8 *)wire + sizeof(uint16_t);

    widen_bytes(codes, bytes, NF_GROUP * bits / 8);
    for (size_t i = 0; bits == 4 && i < HALF_GROUP; i++) {
        codes[i + HALF_GROUP] = codes[i] >> 4;
        codes[i] = (int32_t)((uint32_t)codes[i] << 28) >> 28;
    }
}

static void decode_escaped(f32 *values, const u8 *wire, unsigned bits, bool adds)
{
    float scale = nf_from_bfloat16(*(const u16 *)wire & (ESCAPED - 1));
    int levels = nf_group_levels(bits);
    int32_t codes[NF_GROUP];

    read_codes(codes, wire, bits);
    for (size_t i = 0; i < NF_GROUP; i++) {
        bool is_infinite = codes[i] == levels || codes[i] == -levels;
        float value = (float)codes[i] * (is_infinite ? float_of(NF_FLOAT_INFINITY) : scale);

        value = codes[i] < -levels ? float_of(QUIET_NAN) : value;
        values[i] = adds ? values[i] + value : value;
    }
}

SPECIALISED void decode(f32 *restrict values, const u8 *restrict wire, size_t groups, unsigned bits,
                        bool adds)
{
    for (; groups > 0; groups--, values += NF_GROUP, wire += nf_group_size(bits)) {
        float scale = nf_from_bfloat16(*(const u16 *)wire);
        int32_t codes[NF_GROUP];

        if (*(const u16 *)wire & ESCAPED) {
            decode_escaped(values, wire, bits, adds);
            continue;
        }
        read_codes(codes, wire, bits);
        for (size_t i = 0; i < NF_GROUP; i++)
            values[i] = adds ? values[i] + (float)codes[i] * scale : (float)codes[i] * scale;
    }
}

/* ---- Error feedback ---- */

/* The scale is rounded to nearest, so that the largest magnitude gets the largest code. From that,
 * encode() finds the same scale again. */
SPECIALISED void snap(f32 *restrict snapped, const f32 *restrict values, size_t groups,
                      unsigned precision, unsigned bits)
{
    struct scales scales;

    choose_scales(&scales, values, groups, nf_group_levels(bits), precision, false);
    for (size_t group = 0; group < groups; group++, values += NF_GROUP, snapped += NF_GROUP) {
        if (!is_finite(scales.tops[group])) {
            memcpy(snapped, values, NF_GROUP * sizeof(float));
            continue;
        }
        for (size_t i = 0; i < NF_GROUP; i++)
            snapped[i] =
                (float)code_of(values[i], scales.factors[group], ONE_HALF) * scales.values[group];
    }
}

static void keep_remainder(void *restrict floats, const void *restrict kept, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t remainder = bits_of(((f32 *)floats)[i] - ((const f32 *)kept)[i]);

        ((u32 *)floats)[i] = remainder & -(uint32_t)is_finite(remainder);
    }
}

#define WIDTH_KERNELS(bits)                                                                        \
    static void encode_##bits(void *restrict wire, const void *restrict floats, size_t groups,     \
                              uint32_t counter)                                                    \
    {                                                                                              \
        encode(wire, floats, groups, counter, bits);                                               \
    }                                                                                              \
    static void decode_##bits(void *restrict floats, const void *restrict wire, size_t groups)     \
    {                                                                                              \
        decode(floats, wire, groups, bits, false);                                                 \
    }                                                                                              \
    static void accumulate_##bits(void *restrict floats, const void *restrict wire, size_t groups) \
    {                                                                                              \
        decode(floats, wire, groups, bits, true);                                                  \
    }                                                                                              \
    static void snap_##bits(void *restrict snapped, const void *restrict floats, size_t groups,    \
                            unsigned precision)                                                    \
    {                                                                                              \
        snap(snapped, floats, groups, precision, bits);                                            \
    }

WIDTH_KERNELS(8)
WIDTH_KERNELS(4)

const struct nf_group_kernels NF_KERNELS = {
    .int8 = {encode_8, decode_8, accumulate_8, snap_8},
    .int4 = {encode_4, decode_4, accumulate_4, snap_4},
    .keep_remainder = keep_remainder,
};
