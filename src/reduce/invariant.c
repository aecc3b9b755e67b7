/* An element travels as a field of a few bytes. Fields have a bias that keeps them positive, and
 * room for every rank's. So no carry leaves one, and nodes add a whole block as one long number.
 *
 * Where some rank has an infinity or a NaN, the field counts instead: the ranks that pull the sum
 * up, and those that pull it down. A NaN does both. */
#include "reduce/invariant.h"

#include "base/numbers.h"
#include "reduce/anywhere.h"

#include <string.h>

#define ALWAYS_INLINE inline __attribute__((always_inline))
#define COUNT_BITS 16
/* The scale of -0. Subnormals and +0 have that of the smallest normal numbers, 1. */
#define ONLY_MINUS_ZERO 0

/* Sizes are in bytes. The functions are inlined, so that all of these become constants. */
struct format {
    unsigned size;
    unsigned fraction_bits;
    unsigned scale_size;
    unsigned field_size;
};

struct grid {
    uint32_t bits; /* The bits that the largest value takes in its field. */
    uint32_t ranks;
    uint32_t divisor;
};

/* Typed accesses, because the compiler does not vectorise memcpy(). */
static ALWAYS_INLINE uint64_t item(const void *items, size_t index, unsigned size)
{
    if (size <= 2)
        return size == 1 ? ((const u8 *)items)[index] : ((const u16 *)items)[index];
    return size == 4 ? ((const u32 *)items)[index] : ((const u64 *)items)[index];
}

static ALWAYS_INLINE uint32_t not_finite(struct format format)
{
    return (1U << (8 * format.size - 1 - format.fraction_bits)) - 1;
}

static ALWAYS_INLINE uint64_t infinity(struct format format)
{
    return (uint64_t)not_finite(format) << format.fraction_bits;
}

static ALWAYS_INLINE uint32_t exponent_of(struct format format, uint64_t bits)
{
    return (uint32_t)(bits >> format.fraction_bits) & not_finite(format);
}

static ALWAYS_INLINE uint64_t from_counts(struct format format, uint64_t counts)
{
    bool up = counts % (1U << COUNT_BITS) != 0;
    bool down = counts >> COUNT_BITS != 0;

    if (up && down)
        return infinity(format) | UINT64_C(1) << (format.fraction_bits - 1);
    return infinity(format) | (uint64_t)down << (8 * format.size - 1);
}

static ALWAYS_INLINE struct grid grid_of(struct format format, const struct nf_coding *coding)
{
    uint32_t headroom = 31 - (uint32_t)__builtin_clz(2 * coding->ranks - 1);

    return (struct grid){8 * format.field_size - 1 - headroom, coding->ranks,
                         coding->average ? coding->ranks : 1};
}

static ALWAYS_INLINE void measure(struct format format, void *restrict scales,
                                  const void *restrict values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        /* The top 32 bits or fewer, and whether any lower is set: narrow, so that it vectorises. */
        unsigned low_bits = format.size > 4 ? 32 : 0;
        uint64_t bits = item(values, i, format.size);
        uint32_t high = (uint32_t)(bits >> low_bits) | (low_bits && (uint32_t)bits);
        uint32_t exponent = high >> (format.fraction_bits - low_bits) & not_finite(format);

        exponent += (exponent == 0) & (high != 1U << (8 * format.size - 1 - low_bits));
        if (format.scale_size == 1)
            ((u8 *)scales)[i] = (uint8_t)exponent;
        else
            ((u16 *)scales)[i] = (uint16_t)exponent;
    }
}

static int leading_zeros_64(uint64_t word)
{
    return __builtin_clzll(word);
}

static int leading_zeros_128(nf_uint128 word)
{
    uint64_t high = (uint64_t)(word >> 64);

    return high ? leading_zeros_64(high) : 64 + leading_zeros_64((uint64_t)word);
}

#define WORD uint64_t
#define NAMED(name) name##_64
#include "reduce/invariant_word.h"
#undef WORD
#undef NAMED

#define WORD nf_uint128
#define NAMED(name) name##_128
#include "reduce/invariant_word.h"

#define CODEC(name, word, bytes, fraction_bits, scale, field_size)                              \
    static const struct format name##_format = {bytes, fraction_bits, (scale) / 8, field_size}; \
    static void measure_##name(void *scales, const void *values, size_t count)                  \
    {                                                                                           \
        measure(name##_format, scales, values, count);                                          \
    }                                                                                           \
    static void encode_##name(void *wire, const void *values, const struct nf_coding *coding)   \
    {                                                                                           \
        encode_##word(name##_format, wire, values, coding);                                     \
    }                                                                                           \
    static void decode_##name(void *values, const void *wire, const struct nf_coding *coding)   \
    {                                                                                           \
        decode_##word(name##_format, values, wire, coding);                                     \
    }                                                                                           \
    static const struct nf_codec name##_codec = {                                               \
        field_size,     NETFOLD_UINT8, NF_OP_LONG_SUM, NETFOLD_UINT##scale, true,               \
        measure_##name, NULL,          encode_##name,  decode_##name}

CODEC(float16, 64, 2, 10, 8, 4);
CODEC(bfloat16, 64, 2, 7, 8, 4);
CODEC(float32, 64, 4, 23, 8, 7);
CODEC(float64, 128, 8, 52, 16, 14);

const struct nf_codec *nf_invariant_codec(unsigned type)
{
    static const struct nf_codec *const codecs[] = {&float16_codec, &bfloat16_codec, &float32_codec,
                                                    &float64_codec};

    return codecs[type - NETFOLD_FLOAT16];
}
