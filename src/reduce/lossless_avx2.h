/* The primitives that lossless_vector.h describes, for AVX2. */
#ifndef NF_REDUCE_LOSSLESS_AVX2_H
#define NF_REDUCE_LOSSLESS_AVX2_H

#include "reduce/lossless_shuffles.h"

#include <immintrin.h>

#define VECTOR 32
#define LANE 16

typedef uint8_t vector __attribute__((vector_size(VECTOR)));
typedef uint64_t wide_vector __attribute__((vector_size(VECTOR)));

static inline size_t count_bits(uint64_t word)
{
    return (size_t)__builtin_popcountll(word);
}

static inline vector minimum(vector a, vector b)
{
    return (vector)_mm256_min_epu8((__m256i)a, (__m256i)b);
}

static inline vector lookup(const uint8_t table[16], vector indices)
{
    __m256i twice = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table));

    return (vector)_mm256_shuffle_epi8(twice, (__m256i)indices);
}

static inline wide_vector sum_lanes(vector bytes)
{
    return (wide_vector)_mm256_sad_epu8((__m256i)bytes, _mm256_setzero_si256());
}

static inline uint64_t to_mask(vector bytes, unsigned bit)
{
    return (uint32_t)_mm256_movemask_epi8(_mm256_slli_epi16((__m256i)bytes, 7 - (int)bit));
}

static inline vector from_mask(uint64_t mask)
{
    const uint64_t ones = UINT64_C(0x0101010101010101);
    const wide_vector sources = {0, ones, 2 * ones, 3 * ones};
    const vector bits = (vector)((wide_vector){0} + UINT64_C(0x8040201008040201));
    vector spread = (vector)_mm256_shuffle_epi8(_mm256_set1_epi32((int)mask), (__m256i)sources);

    return (vector)((spread & bits) == bits);
}

static inline void unzip(vector a, vector b, vector *even, vector *odd)
{
    const __m256i order = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15));
    __m256i first = _mm256_shuffle_epi8((__m256i)a, order);
    __m256i second = _mm256_shuffle_epi8((__m256i)b, order);

    *even = (vector)_mm256_unpacklo_epi64(first, second);
    *odd = (vector)_mm256_unpackhi_epi64(first, second);
}

static inline void zip(vector even, vector odd, vector *a, vector *b)
{
    *a = (vector)_mm256_unpacklo_epi8((__m256i)even, (__m256i)odd);
    *b = (vector)_mm256_unpackhi_epi8((__m256i)even, (__m256i)odd);
}

static inline vector load_lanes(const uint8_t *from, size_t stride)
{
    return (vector)_mm256_loadu2_m128i((const void *)(from + stride), (const void *)from);
}

static inline void store_lanes(uint8_t *to, size_t stride, vector bytes)
{
    _mm256_storeu2_m128i((void *)(to + stride), (void *)to, (__m256i)bytes);
}

/* All the loads come before the stores, since a load may wait for an earlier store's address. */
static inline void compress(uint8_t *to, vector bytes, uint64_t mask)
{
    __m128i low = _mm256_castsi256_si128((__m256i)bytes);
    __m128i high = _mm256_extracti128_si256((__m256i)bytes, 1);
    __m128i quarters[4] = {low, _mm_srli_si128(low, 8), high, _mm_srli_si128(high, 8)};

    for (unsigned i = 0; i < 4; i++) {
        const void *positions = &set_positions[mask >> 8 * i & 255];

        quarters[i] = _mm_shuffle_epi8(quarters[i], _mm_loadl_epi64(positions));
    }
    for (unsigned i = 0; i < 4; i++) {
        _mm_storel_epi64((void *)to, quarters[i]);
        to += count_bits(mask >> 8 * i & 255);
    }
}

/* In each half, a prefix sum of the selected bytes tells each where its source is. */
static inline vector expand(const uint8_t *from, uint64_t mask)
{
    vector selected = from_mask(mask);
    vector sums = selected;
    __m256i halves = (__m256i)load_lanes(from, count_bits(mask & 0xffff));

    sums += (vector)_mm256_slli_si256((__m256i)sums, 1);
    sums += (vector)_mm256_slli_si256((__m256i)sums, 2);
    sums += (vector)_mm256_slli_si256((__m256i)sums, 4);
    sums += (vector)_mm256_slli_si256((__m256i)sums, 8);
    return (vector)_mm256_shuffle_epi8(halves, (__m256i) ~(sums & selected));
}

#endif
