/* The byte shuffles that stand in for an instruction that compresses a vector. */
#ifndef NF_REDUCE_LOSSLESS_SHUFFLES_H
#define NF_REDUCE_LOSSLESS_SHUFFLES_H

#include <stdint.h>

/* Puts `bit` in front of the positions in `rest`, if the mask has it. */
#define PREPEND(mask, bit, rest) ((rest) << 8 * ((mask) >> (bit)&1) | (bit) * ((mask) >> (bit)&1))
#define HIGH_BITS(m) PREPEND(m, 4, PREPEND(m, 5, PREPEND(m, 6, PREPEND(m, 7, UINT64_C(0)))))
#define POSITIONS(m) PREPEND(m, 0, PREPEND(m, 1, PREPEND(m, 2, PREPEND(m, 3, HIGH_BITS(m)))))
#define ROWS_4(m) POSITIONS(m), POSITIONS(m + 1), POSITIONS(m + 2), POSITIONS(m + 3)
#define ROWS_16(m) ROWS_4(m), ROWS_4(m + 4), ROWS_4(m + 8), ROWS_4(m + 12)
#define ROWS_64(m) ROWS_16(m), ROWS_16(m + 16), ROWS_16(m + 32), ROWS_16(m + 48)

/* For each mask of 8 bits, the positions of those that are set, one in each byte. */
static const uint64_t set_positions[256] = {ROWS_64(0UL), ROWS_64(64UL), ROWS_64(128UL),
                                            ROWS_64(192UL)};

#endif
