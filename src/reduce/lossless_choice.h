/* The lossless encoder's choices: the width of an element, and the method for each byte plane.
 * They affect only the size of the result, so they look at samples. */
#ifndef NF_REDUCE_LOSSLESS_CHOICE_H
#define NF_REDUCE_LOSSLESS_CHOICE_H

#include "reduce/lossless_vector.h"
#include "reduce/types.h"

#define EACH_BYTE_OF_WORD UINT64_C(0x0101010101010101)
#define GUESS_GROUPS 4 /* The groups of bytes, other than zeros, from which a width is guessed. */

struct choice {
    unsigned method;
    unsigned cost;     /* The estimated bits for a group of values. */
    unsigned argument; /* The center, or the mask of the bits that vary. */
};

/* The mask of a group's bytes that are at least `least`. */
static inline uint64_t at_least(const vector group[PARTS], unsigned least)
{
    uint64_t mask = 0;

    for (unsigned part = 0; part < PARTS; part++)
        mask |= to_mask((vector)(group[part] >= splat(least)), 7) << part * VECTOR;
    return mask;
}

/* Of a float's bytes, only the top one resembles that of the element 8 bytes further on. So the
 * offsets at which bytes do that show the width. */
static unsigned guess_width(const uint8_t *bytes, size_t length)
{
    size_t scores[WIDTH_MAX] = {0};
    unsigned groups = 0;

    for (size_t at = 0; at + GROUP + WIDTH_MAX <= length && groups < GUESS_GROUPS; at += GROUP) {
        uint64_t nonzero = 0;
        uint64_t similar = 0;

        for (size_t part = 0; part < GROUP; part += VECTOR) {
            vector here = load(bytes + at + part);
            vector difference = (here ^ load(bytes + at + part + WIDTH_MAX)) & 0x70;

            nonzero |= to_mask((vector)((here & 0x7f) != 0), 7) << part;
            similar |= to_mask((vector)(difference == 0), 7) << part;
        }
        for (unsigned offset = 1; offset < WIDTH_MAX; offset += 2)
            scores[offset] += count_bits(similar & nonzero & EACH_BYTE_OF_WORD << offset);
        groups += nonzero != 0;
    }
    if (2 * (scores[1] + scores[5]) > scores[3] + scores[7])
        return 2;
    return 2 * scores[3] > scores[7] ? 4 : 8;
}

static unsigned choose_width(const uint8_t *bytes, size_t length, unsigned type)
{
    unsigned size = type < NF_TYPE_COUNT ? nf_type_size(nf_type_part(type)) : 1;

    return size == 1 ? guess_width(bytes, length) : (unsigned)nf_min(size, WIDTH_MAX);
}

static inline unsigned or_of_bytes(uint64_t word)
{
    word |= word >> 32;
    word |= word >> 16;
    return (word | word >> 8) & 255;
}

/* The bits in which any value differs from the first. */
static unsigned varying_bits(const uint8_t *plane, size_t count)
{
    size_t whole = count - count % VECTOR;
    vector first = splat(plane[0]);
    vector varying = (load(plane + whole) ^ first) & from_mask(group_mask(count % VECTOR));
    uint64_t word = 0;

    for (size_t at = 0; at < whole; at += VECTOR)
        varying |= load(plane + at) ^ first;
    for (unsigned i = 0; i < VECTOR / 8; i++)
        word |= ((wide_vector)varying)[i];
    return or_of_bytes(word);
}

/* Each lane has a sum in its low half, and a count of the values other than 0 in its high half. */
static inline wide_vector sum_and_count(vector values)
{
    return sum_lanes(values) + (sum_lanes(minimum(values, splat(1))) << 32);
}

/* Exponents are most frequent about 0.9 above their mean. Those of zeros would distort that, and
 * are left out. */
static unsigned find_center(const uint8_t *plane, size_t count)
{
    size_t whole = count - count % VECTOR;
    wide_vector lanes = sum_and_count(load(plane + whole) & from_mask(group_mask(count % VECTOR)));
    uint32_t sum = 0;
    uint32_t nonzero = 0;

    for (size_t at = 0; at < whole; at += VECTOR)
        lanes += sum_and_count(load(plane + at));
    for (unsigned i = 0; i < VECTOR / 8; i++) {
        sum += (uint32_t)lanes[i];
        nonzero += (uint32_t)(lanes[i] >> 32);
    }
    return nonzero > 0 ? (10 * sum + 9 * nonzero) / (10 * nonzero) : 0;
}

static inline void consider(struct choice *best, unsigned method, size_t cost, unsigned argument)
{
    if (cost < best->cost)
        *best = (struct choice){method, (unsigned)cost, argument};
}

SPECIALIZED void consider_tiers(struct choice *best, const vector sample[PARTS], unsigned first,
                                unsigned end, unsigned argument)
{
#pragma GCC unroll 8
    for (unsigned method = first; method < end; method++) {
        size_t left = GROUP;
        size_t cost = 0;
        unsigned least = 0;

#pragma GCC unroll 4
        for (unsigned tier = 0; tier < TIERS_MAX; tier++) {
            unsigned bits = tier_bits[method][tier];

            cost += left * bits;
            least += (1U << bits) - 1;
            left = count_bits(at_least(sample, least));
        }
        consider(best, method, cost + 8 * left, argument);
    }
}

static inline void consider_centered(struct choice *best, const vector sample[PARTS],
                                     unsigned center)
{
    vector distances[PARTS];

    for (unsigned part = 0; part < PARTS; part++)
        distances[part] = to_distance(sample[part], splat(center));
    consider_tiers(best, distances, METHOD_CENTERED, METHOD_REVERSED, center);
}

/* Counts the sample's values that have any of the bits. */
static inline size_t count_with(const vector sample[PARTS], unsigned bits)
{
    size_t without = 0;

    for (unsigned part = 0; part < PARTS; part++)
        without += count_bits(to_mask((vector)((sample[part] & splat(bits)) == 0), 7));
    return GROUP - without;
}

/* For the low bytes of numbers that have fewer significant bits than their type. */
static inline void consider_trailing_zeros(struct choice *best, const vector sample[PARTS])
{
    if (count_with(sample, 3) > GROUP / 2)
        return;
    size_t nonzero = count_with(sample, 255);
    vector reversed[PARTS];

    consider(best, METHOD_SPARSE, GROUP / 8 + nf_min(4 * nonzero, GROUP) + 8 * nonzero, 0);
    consider(best, METHOD_NIBBLES, GROUP + 4 * (GROUP + count_with(sample, 15)), 0);
    for (unsigned part = 0; part < PARTS; part++)
        reversed[part] = reverse_bits(sample[part]);
    consider_tiers(best, reversed, METHOD_REVERSED, METHOD_COUNT, 0);
}

/* Takes one group of values, in 8 pieces that are spread over a plane of at least 8. Returns the
 * bits that vary among them. */
static inline unsigned take_sample(vector sample[PARTS], const uint8_t *plane, size_t count)
{
    size_t step = (count - 8) / 7;
    uint64_t first = plane[0] * EACH_BYTE_OF_WORD;
    uint64_t varying = 0;

    for (unsigned part = 0; part < PARTS; part++) {
        wide_vector pieces;

        for (unsigned i = 0; i < VECTOR / 8; i++) {
            uint64_t piece = *(const u64 *)(plane + (part * VECTOR / 8 + i) * step);

            pieces[i] = piece;
            varying |= piece ^ first;
        }
        sample[part] = (vector)pieces;
    }
    return or_of_bytes(varying);
}

static struct choice choose_method(const uint8_t *plane, size_t count, bool has_exponents)
{
    /* A method must save half a bit of each value to be worth its time. */
    struct choice best = {METHOD_RAW, 8 * GROUP - GROUP / 2};
    vector sample[PARTS];

    if (count < 8)
        return best;
    unsigned varying = take_sample(sample, plane, count);

    if (varying == 0 && varying_bits(plane, count) == 0)
        return (struct choice){plane[0] == 0 ? METHOD_ZERO : METHOD_BITS};
    if (has_exponents)
        consider_centered(&best, sample, find_center(plane, count));
    consider_trailing_zeros(&best, sample);
    if (GROUP * count_bits(varying) < best.cost) {
        varying = varying_bits(plane, count);
        consider(&best, METHOD_BITS, GROUP * count_bits(varying), varying);
    }
    return best;
}

#endif
