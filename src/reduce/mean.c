#include "reduce/mean.h"

#include "base/numbers.h"

#include <string.h>

#define HEADROOM 2 /* Extra bytes, enough for the sum of 65,536 ranks. */

__extension__ typedef __int128 int128;

/* Added to a signed value, it makes the field unsigned, so that no borrow reaches its neighbour. */
static inline uint64_t bias_of(size_t size, bool is_signed)
{
    return (uint64_t)is_signed << (8 * size - 1);
}

static inline void encode(char *wire, const char *values, size_t count, size_t size, bool is_signed)
{
    for (size_t i = 0; i < count; i++) {
        nf_uint128 field = 0;

        memcpy(&field, values + i * size, size);
        field ^= bias_of(size, is_signed);
        memcpy(wire + i * (size + HEADROOM), &field, size + HEADROOM);
    }
}

/* Division in 128 bits is a slow library call, so only the widest types use it. */
static inline void decode(char *values, const char *wire, const struct nf_coding *coding,
                          size_t size, bool is_signed)
{
    for (size_t i = 0; i < coding->count; i++) {
        int128 sum = 0;

        memcpy(&sum, wire + i * (size + HEADROOM), size + HEADROOM);
        sum -= (int128)bias_of(size, is_signed) * coding->ranks;
        int128 mean = size < sizeof(int64_t) ? (int64_t)sum / coding->ranks : sum / coding->ranks;
        memcpy(values + i * size, &mean, size);
    }
}

#define DEFINE_CODEC(name, size, is_signed)                                                   \
    static void encode_##name(void *wire, const void *values, const struct nf_coding *coding) \
    {                                                                                         \
        encode(wire, values, coding->count, size, is_signed);                                 \
    }                                                                                         \
    static void decode_##name(void *values, const void *wire, const struct nf_coding *coding) \
    {                                                                                         \
        decode(values, wire, coding, size, is_signed);                                        \
    }                                                                                         \
    static const struct nf_codec name = {(size) + HEADROOM, NETFOLD_UINT8, NF_OP_LONG_SUM,    \
                                         .encode = encode_##name, .decode = decode_##name}

DEFINE_CODEC(i8, 1, true);
DEFINE_CODEC(u8, 1, false);
DEFINE_CODEC(i16, 2, true);
DEFINE_CODEC(u16, 2, false);
DEFINE_CODEC(i32, 4, true);
DEFINE_CODEC(u32, 4, false);
DEFINE_CODEC(i64, 8, true);
DEFINE_CODEC(u64, 8, false);

const struct nf_codec *nf_mean_codec(unsigned type)
{
    static const struct nf_codec *const codecs[] = {&i8, &u8, &i16, &u16, &i32, &u32, &i64, &u64};

    return codecs[type];
}
