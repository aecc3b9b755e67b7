/* Time, and arithmetic that every layer needs. */
#ifndef NF_BASE_NUMBERS_H
#define NF_BASE_NUMBERS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Nanoseconds: a span, or a moment on a clock that never goes back. */
typedef uint64_t nf_time;

__extension__ typedef unsigned __int128 nf_uint128;

#define NF_MICROSECOND UINT64_C(1000)
#define NF_MILLISECOND UINT64_C(1000000)
#define NF_SECOND UINT64_C(1000000000)
#define NF_NEVER UINT64_MAX

#define NF_KIB UINT64_C(1024)
#define NF_MIB (1024 * NF_KIB)

#define NF_CACHE_LINE 64
#define NF_GOLDEN_32 UINT32_C(0x9e3779b9) /* 2^32 over the golden ratio. */

#define NF_LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define NF_CONTAINER(pointer, type, member) \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

static inline uint64_t nf_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t nf_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* The next wait of an exponential back-off. */
static inline nf_time nf_double_within(nf_time wait, nf_time least, nf_time most)
{
    return nf_min(nf_max(2 * wait, least), most);
}

/* Returns a - b, or 0 if b is larger. */
static inline uint64_t nf_excess(uint64_t a, uint64_t b)
{
    return a - nf_min(a, b);
}

static inline uint64_t nf_divide_up(uint64_t a, uint64_t b)
{
    return a / b + (a % b != 0);
}

/* Bitmaps are bytes, with the lowest bit first. */
static inline uint32_t nf_bits_size(uint64_t places)
{
    return (uint32_t)((places + 7) / 8);
}

static inline void nf_bits_set(void *bits, uint64_t place)
{
    ((uint8_t *)bits)[place / 8] |= (uint8_t)(1U << place % 8);
}

static inline void nf_bits_clear(void *bits, uint64_t place)
{
    ((uint8_t *)bits)[place / 8] &= (uint8_t) ~(1U << place % 8);
}

static inline bool nf_bits_get(const void *bits, uint64_t place)
{
    return ((const uint8_t *)bits)[place / 8] >> place % 8 & 1;
}

/* For qsort() of uint64_t. */
static inline int nf_compare_numbers(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

/* The same of uint32_t. */
static inline int nf_compare_indices(const void *a, const void *b)
{
    return (*(const uint32_t *)a > *(const uint32_t *)b) -
           (*(const uint32_t *)a < *(const uint32_t *)b);
}

/* For qsort() of double. */
static inline int nf_compare_reals(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The largest power of two that is at most `value`, which must not be 0. */
static inline uint64_t nf_power_below(uint64_t value)
{
    return UINT64_C(1) << (63 - __builtin_clzll(value));
}

/* The least power of two that is at least `value`, which must not be 0. */
static inline uint64_t nf_power_above(uint64_t value)
{
    return nf_power_below(2 * value - 1);
}

/* The baseline of x86-64 has no instruction for it, and the builtin would be a call. */
static inline uint64_t nf_count_bits(uint64_t word)
{
    word -= word >> 1 & UINT64_C(0x5555555555555555);
    word = (word & UINT64_C(0x3333333333333333)) + (word >> 2 & UINT64_C(0x3333333333333333));
    return ((word + (word >> 4)) & UINT64_C(0x0f0f0f0f0f0f0f0f)) * UINT64_C(0x0101010101010101) >>
           56;
}

static inline double nf_seconds(nf_time time)
{
    return (double)time / (double)NF_SECOND;
}

/* Scatters the bits, one to one: the finaliser of SplitMix64. */
static inline uint64_t nf_mix(uint64_t value)
{
    value = (value ^ (value >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ (value >> 27)) * UINT64_C(0x94d049bb133111eb);
    return value ^ (value >> 31);
}

/* A seeded generator, for simulations and tests. Not for secrets. */
static inline uint64_t nf_random(uint64_t *state)
{
    *state += UINT64_C(0x9e3779b97f4a7c15);
    return nf_mix(*state);
}

static inline uint64_t nf_draw_below(uint64_t *random, uint64_t end)
{
    return nf_random(random) % end;
}

/* From 0 up to, but without, 1. */
static inline double nf_draw_fraction(uint64_t *random)
{
    return (double)(nf_random(random) >> 11) * 0x1p-53;
}

#endif
