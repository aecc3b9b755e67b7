/* The primitives of the lossless codec, for the instruction set that the compiler targets.
 *
 * Each header below defines `vector`, of VECTOR bytes, `wide_vector`, of as many bytes in 64-bit
 * lanes, and these functions. Bit i of a mask stands for byte i, and further bits are ignored.
 *
 *   count_bits(word)          The number of bits that are set.
 *   minimum(a, b)             The lesser of each two bytes.
 *   lookup(table, indices)    table[index] for each byte. An index is less than 16.
 *   sum_lanes(bytes)          The sum of the 8 bytes in each 64-bit lane.
 *   to_mask(bytes, bit)       The mask of the bytes that have that bit set.
 *   from_mask(mask)           255 in the bytes of the mask, and 0 in the others.
 *   unzip(a, b, &even, &odd)  Separates the even and the odd bytes of two vectors.
 *   zip(even, odd, &a, &b)    The inverse.
 *   compress(to, bytes, mask) Stores the bytes of the mask side by side. It may write VECTOR bytes.
 *   expand(from, mask)        The inverse, with 0 in the other bytes. It may read VECTOR bytes.
 */
#ifndef NF_REDUCE_LOSSLESS_VECTOR_H
#define NF_REDUCE_LOSSLESS_VECTOR_H

#include "reduce/anywhere.h"
#include "reduce/lossless_format.h"

#include <string.h>

#if defined(__AVX512VBMI2__)
#include "reduce/lossless_avx512.h"
#elif defined(__AVX2__)
#include "reduce/lossless_avx2.h"
#elif defined(__aarch64__)
#include "reduce/lossless_neon.h"
#else
#include "reduce/lossless_portable.h"
#endif

#define PARTS (GROUP / VECTOR) /* Vectors in a group. */

/* For a function that is fast only if its caller's constant arguments unroll its loops. */
#define SPECIALIZED static inline __attribute__((always_inline))

static inline vector load(const void *from)
{
    vector bytes;

    memcpy(&bytes, from, sizeof bytes);
    return bytes;
}

static inline void store(void *to, vector bytes)
{
    memcpy(to, &bytes, sizeof bytes);
}

/* Where zip() and unzip() work within lanes of a vector, the header defines LANE and these two,
 * which keep the lanes `stride` bytes apart in memory. */
#ifndef LANE
#define LANE VECTOR
#define load_lanes(from, stride) load(from)
#define store_lanes(to, stride, bytes) store(to, bytes)
#endif

static inline vector splat(unsigned byte)
{
    return (vector){0} + (uint8_t)byte;
}

/* The number of bytes in one vector's mask. */
static inline size_t count_selected(uint64_t mask)
{
    return count_bits(mask & group_mask(VECTOR));
}

/* Rotates to the left each 16-bit number that has one byte in `high` and one in `low`. */
SPECIALIZED void rotate(vector *high, vector *low, unsigned bits)
{
    vector carried = *high >> (8 - bits);

    *high = *high << bits | *low >> (8 - bits);
    *low = *low << bits | carried;
}

/* Reverses each byte's bits, which turns trailing zeros into a small number. */
static inline vector reverse_bits(vector bytes)
{
    static const uint8_t reversed[16] = {0, 8, 4, 12, 2, 10, 6, 14, 1, 9, 5, 13, 3, 11, 7, 15};

    return lookup(reversed, bytes & 15) << 4 | lookup(reversed, bytes >> 4);
}

/* Replaces each byte under 15 by its entry in the table, whose last entry is 15. */
static inline vector permute_small(const uint8_t table[16], vector bytes)
{
    vector index = minimum(bytes, splat(15));

    return bytes - index + lookup(table, index);
}

/* Numbers the bytes in the order of how likely each is as an exponent: in a zigzag around the
 * center, but with smaller ones early, because magnitudes have a long tail towards zero. */
static inline vector to_distance(vector bytes, vector center)
{
    static const uint8_t order[16] = {0, 1, 2, 3, 5, 4, 8, 6, 11, 7, 12, 9, 13, 10, 14, 15};
    vector difference = bytes - center;

    return permute_small(order, (difference + difference) ^ (vector)(difference > 127));
}

static inline vector from_distance(vector distances, vector center)
{
    static const uint8_t order[16] = {0, 1, 2, 3, 5, 4, 7, 9, 6, 11, 13, 8, 10, 12, 14, 15};
    vector zigzag = permute_small(order, distances);

    return center + ((zigzag >> 1) ^ -(zigzag & 1));
}

#endif
