/* The primitives that lossless_vector.h describes, for AVX-512 with VBMI and VBMI2. */
#ifndef NF_REDUCE_LOSSLESS_AVX512_H
#define NF_REDUCE_LOSSLESS_AVX512_H

#include <immintrin.h>
#include <stdint.h>

#define VECTOR 64

typedef uint8_t vector __attribute__((vector_size(VECTOR)));
typedef uint64_t wide_vector __attribute__((vector_size(VECTOR)));

static const vector byte_numbers = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15,
                                    16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31,
                                    32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 46, 47,
                                    48, 49, 50, 51, 52, 53, 54, 55, 56, 57, 58, 59, 60, 61, 62, 63};

static inline size_t count_bits(uint64_t word)
{
    return (size_t)__builtin_popcountll(word);
}

static inline vector minimum(vector a, vector b)
{
    return (vector)_mm512_min_epu8((__m512i)a, (__m512i)b);
}

static inline vector lookup(const uint8_t table[16], vector indices)
{
    __m512i repeated = _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)table));

    return (vector)_mm512_shuffle_epi8(repeated, (__m512i)indices);
}

static inline wide_vector sum_lanes(vector bytes)
{
    return (wide_vector)_mm512_sad_epu8((__m512i)bytes, _mm512_setzero_si512());
}

static inline uint64_t to_mask(vector bytes, unsigned bit)
{
    return _mm512_test_epi8_mask((__m512i)bytes, _mm512_set1_epi8((char)(1U << bit)));
}

static inline vector from_mask(uint64_t mask)
{
    return (vector)_mm512_movm_epi8(mask);
}

/* An index under 64 selects a byte of `a`, and the others one of `b`. */
static inline vector select_bytes(vector a, vector b, vector indices)
{
    return (vector)_mm512_permutex2var_epi8((__m512i)a, (__m512i)indices, (__m512i)b);
}

static inline void unzip(vector a, vector b, vector *even, vector *odd)
{
    *even = select_bytes(a, b, byte_numbers + byte_numbers);
    *odd = select_bytes(a, b, byte_numbers + byte_numbers + 1);
}

static inline void zip(vector even, vector odd, vector *a, vector *b)
{
    vector alternating = byte_numbers >> 1 | (byte_numbers & 1) << 6;

    *a = select_bytes(even, odd, alternating);
    *b = select_bytes(even, odd, alternating + 32);
}

/* The forms of these two instructions that access memory are slow on some processors. */
static inline void compress(uint8_t *to, vector bytes, uint64_t mask)
{
    _mm512_storeu_si512(to, _mm512_maskz_compress_epi8(mask, (__m512i)bytes));
}

static inline vector expand(const uint8_t *from, uint64_t mask)
{
    return (vector)_mm512_maskz_expand_epi8(mask, _mm512_loadu_si512(from));
}

#endif
