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

static inline unsigned or_of_bytes(wide_vector words)
{
    uint64_t word = 0;

    for (unsigned i = 0; i < VECTOR / 8; i++)
        word |= words[i];
    word |= word >> 32;
    word |= word >> 16;
    return (word | word >> 8) & 255;
}

/* The bits in which any value differs from the first. It overwrites the padding. */
static unsigned varying_bits(uint8_t *plane, size_t count)
{
    vector first = splat(plane[0]);
    vector varying = {0};

    store(plane + count, first);
    for (size_t at = 0; at < count; at += VECTOR)
        varying |= load(plane + at) ^ first;
    return or_of_bytes((wide_vector)varying);
}

/* Exponents are most frequent about 0.9 above their mean. Those of zeros would distort that, and
 * are left out. It overwrites the padding. */
static unsigned find_center(uint8_t *plane, size_t count)
{
    wide_vector lanes = {0};
    uint32_t sum = 0;
    uint32_t nonzero = 0;

    store(plane + count, splat(0));
    for (size_t at = 0; at < count; at += VECTOR) {
        vector values = load(plane + at);

        lanes += sum_lanes(values) + (sum_lanes(minimum(values, splat(1))) << 32);
    }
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

/* For the low bytes of numbers that have fewer significant bits than their type. */
static inline void consider_trailing_zeros(struct choice *best, const vector sample[PARTS])
{
    vector values[PARTS];

    for (unsigned part = 0; part < PARTS; part++)
        values[part] = sample[part] & 3;
    if (count_bits(at_least(values, 1)) > GROUP / 2)
        return;
    size_t nonzero = count_bits(at_least(sample, 1));

    consider(best, METHOD_SPARSE, GROUP / 8 + nf_min(4 * nonzero, GROUP) + 8 * nonzero, 0);
    for (unsigned part = 0; part < PARTS; part++)
        values[part] = reverse_bits(sample[part]);
    consider_tiers(best, values, METHOD_REVERSED, METHOD_COUNT, 0);
}

/* Takes one group of values, in 8 pieces that are spread over a plane of at least 8. */
static inline void take_sample(vector sample[PARTS], const uint8_t *plane, size_t count)
{
    size_t step = (count - 8) / 7;

    for (unsigned part = 0; part < PARTS; part++) {
        wide_vector pieces;

        for (unsigned i = 0; i < VECTOR / 8; i++)
            pieces[i] = *(const u64 *)(plane + (part * VECTOR / 8 + i) * step);
        sample[part] = (vector)pieces;
    }
}

/* It overwrites the plane's padding. */
static struct choice choose_method(uint8_t *plane, size_t count, bool has_exponents)
{
    /* A method must save half a bit of each value to be worth its time. */
    struct choice best = {METHOD_RAW, 8 * GROUP - GROUP / 2};
    vector sample[PARTS];
    vector varying = {0};

    if (count < 8)
        return best;
    take_sample(sample, plane, count);
    if (has_exponents)
        consider_centered(&best, sample, find_center(plane, count));
    for (unsigned part = 0; part < PARTS; part++)
        varying |= sample[part] ^ splat(plane[0]);
    if (GROUP * count_bits(or_of_bytes((wide_vector)varying)) < best.cost) {
        unsigned bits = varying_bits(plane, count);

        if (bits == 0 && plane[0] == 0)
            return (struct choice){METHOD_ZERO};
        consider(&best, METHOD_BITS, GROUP * count_bits(bits), bits);
    }
    if (best.method < METHOD_CENTERED)
        consider_trailing_zeros(&best, sample);
    return best;
}

#endif
