/* The primitives that lossless_vector.h describes, for NEON on AArch64. */
#ifndef NF_REDUCE_LOSSLESS_NEON_H
#define NF_REDUCE_LOSSLESS_NEON_H

#include "reduce/lossless_shuffles.h"

#include <arm_neon.h>

#define VECTOR 16

typedef uint8_t vector __attribute__((vector_size(VECTOR)));
typedef uint64_t wide_vector __attribute__((vector_size(VECTOR)));

static const vector bit_of_byte = {1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};

static inline size_t count_bits(uint64_t word)
{
    return (size_t)__builtin_popcountll(word);
}

static inline vector minimum(vector a, vector b)
{
    return vminq_u8(a, b);
}

static inline vector lookup(const uint8_t table[16], vector indices)
{
    return vqtbl1q_u8(vld1q_u8(table), indices);
}

static inline wide_vector sum_lanes(vector bytes)
{
    return vpaddlq_u32(vpaddlq_u16(vpaddlq_u8(bytes)));
}

static inline uint64_t to_mask(vector bytes, unsigned bit)
{
    uint8x16_t bits = vandq_u8(vtstq_u8(bytes, vdupq_n_u8((uint8_t)(1U << bit))), bit_of_byte);

    return vaddvq_u16(vreinterpretq_u16_u8(vzip1q_u8(bits, vextq_u8(bits, bits, 8))));
}

static inline vector from_mask(uint64_t mask)
{
    return vtstq_u8(vcombine_u8(vdup_n_u8((uint8_t)mask), vdup_n_u8((uint8_t)(mask >> 8))),
                    bit_of_byte);
}

static inline void unzip(vector a, vector b, vector *even, vector *odd)
{
    *even = vuzp1q_u8(a, b);
    *odd = vuzp2q_u8(a, b);
}

static inline void zip(vector even, vector odd, vector *a, vector *b)
{
    *a = vzip1q_u8(even, odd);
    *b = vzip2q_u8(even, odd);
}

static inline void compress(uint8_t *to, vector bytes, uint64_t mask)
{
    uint8_t low = (uint8_t)mask;
    uint8_t high = (uint8_t)(mask >> 8);

    vst1_u8(to, vtbl1_u8(vget_low_u8(bytes), vcreate_u8(set_positions[low])));
    vst1_u8(to + count_bits(low), vtbl1_u8(vget_high_u8(bytes), vcreate_u8(set_positions[high])));
}

/* A prefix sum of the selected bytes tells each where its source is. */
static inline vector expand(const uint8_t *from, uint64_t mask)
{
    const vector zeros = {0};
    vector selected = from_mask(mask);
    vector sums = selected;

    sums += vextq_u8(zeros, sums, 15);
    sums += vextq_u8(zeros, sums, 14);
    sums += vextq_u8(zeros, sums, 12);
    sums += vextq_u8(zeros, sums, 8);
    return vqtbl1q_u8(vld1q_u8(from), ~(sums & selected));
}

#endif
