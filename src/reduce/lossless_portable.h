/* The primitives that lossless_vector.h describes, for any little-endian processor. */
#ifndef NF_REDUCE_LOSSLESS_PORTABLE_H
#define NF_REDUCE_LOSSLESS_PORTABLE_H

#include "base/numbers.h"

#define VECTOR 16

typedef uint8_t vector __attribute__((vector_size(VECTOR)));
typedef uint64_t wide_vector __attribute__((vector_size(VECTOR)));

typedef uint16_t pair_vector __attribute__((vector_size(2 * VECTOR)));

#define EACH_BYTE UINT64_C(0x0101010101010101)

static inline size_t count_bits(uint64_t word)
{
    return nf_count_bits(word);
}

static inline vector minimum(vector a, vector b)
{
    return b ^ ((a ^ b) & (vector)(a < b));
}

static inline vector lookup(const uint8_t table[16], vector indices)
{
    vector entries = {0};

    for (uint8_t i = 0; i < 16; i++)
        entries |= (vector)(indices == i) & table[i];
    return entries;
}

static inline wide_vector sum_lanes(vector bytes)
{
    const uint64_t even = UINT64_C(0x00ff00ff00ff00ff);
    wide_vector sums = ((wide_vector)bytes & even) + ((wide_vector)bytes >> 8 & even);

    sums += sums >> 32;
    return (sums + (sums >> 16)) & 0xffff;
}

/* The multiplication gathers each byte's lowest bit in the top byte. */
static inline uint64_t to_mask(vector bytes, unsigned bit)
{
    const uint64_t gather = UINT64_C(0x0102040810204080);
    wide_vector bits = (wide_vector)bytes >> bit & EACH_BYTE;

    return bits[0] * gather >> 56 | (bits[1] * gather >> 56) << 8;
}

static inline vector from_mask(uint64_t mask)
{
    wide_vector spread = {(mask & 255) * EACH_BYTE, (mask >> 8 & 255) * EACH_BYTE};

    return (vector)((vector)(spread & UINT64_C(0x8040201008040201)) != 0);
}

union pairs {
    vector halves[2];
    pair_vector whole;
};

static inline void unzip(vector a, vector b, vector *even, vector *odd)
{
    union pairs pairs = {{a, b}};

    *even = __builtin_convertvector(pairs.whole, vector);
    *odd = __builtin_convertvector(pairs.whole >> 8, vector);
}

static inline void zip(vector even, vector odd, vector *a, vector *b)
{
    union pairs pairs = {.whole = __builtin_convertvector(even, pair_vector) |
                                  __builtin_convertvector(odd, pair_vector) << 8};

    *a = pairs.halves[0];
    *b = pairs.halves[1];
}

static inline void compress(uint8_t *to, vector bytes, uint64_t mask)
{
    for (unsigned i = 0; i < VECTOR; i++) {
        *to = bytes[i];
        to += mask >> i & 1;
    }
}

static inline vector expand(const uint8_t *from, uint64_t mask)
{
    wide_vector words = {0};

    for (unsigned half = 0; half < 2; half++) {
        uint64_t word = 0;

        for (unsigned i = 0; i < 8; i++) {
            word |= (uint64_t)*from << 8 * i;
            from += mask >> (8 * half + i) & 1;
        }
        words[half] = word;
    }
    return (vector)words & from_mask(mask);
}

#endif
