#include "crypto/crc32c_folding.h"

#if defined(__x86_64__)

#include "crypto/crc32c.h"

#include <immintrin.h>

#define WITH_INSTRUCTIONS __attribute__((target("avx512f,avx512vl,vpclmulqdq,pclmul,sse4.2")))
#define VECTOR NF_CRC32C_VECTOR
#define XOR_OF_THREE 0x96 /* As a truth table. */

/* Each pair moves 128 bits forward by some distance: it is x^(distance + 31) and x^(distance - 33)
 * modulo the polynomial. */
struct factors {
    uint64_t low;
    uint64_t high;
};

static struct factors by_one_vector;
static struct factors by_two_vectors;
static struct factors by_four_vectors;
static struct factors to_last_quarter[4]; /* The last stays zero, since it does not move. */

static uint64_t power_of_x(size_t exponent)
{
    uint32_t value = UINT32_C(1) << 31;

    while (exponent-- > 0)
        value = nf_crc32c_times_x(value);
    return value;
}

static struct factors factors_for(size_t bytes)
{
    return (struct factors){power_of_x(8 * bytes + 31), power_of_x(8 * bytes - 33)};
}

bool nf_crc32c_folding_init(void)
{
    by_one_vector = factors_for(VECTOR);
    by_two_vectors = factors_for(2 * VECTOR);
    by_four_vectors = factors_for(4 * VECTOR);
    for (size_t i = 0; i < 3; i++)
        to_last_quarter[i] = factors_for((3 - i) * VECTOR / 4);
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("vpclmulqdq");
}

WITH_INSTRUCTIONS static __m512i in_each_quarter(const struct factors *factors)
{
    return _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)factors));
}

WITH_INSTRUCTIONS static __m512i fold(__m512i earlier, __m512i factors, __m512i later)
{
    return _mm512_ternarylogic_epi64(_mm512_clmulepi64_epi128(earlier, factors, 0x00),
                                     _mm512_clmulepi64_epi128(earlier, factors, 0x11), later,
                                     XOR_OF_THREE);
}

WITH_INSTRUCTIONS static __m512i take(char *copy, const char *bytes, size_t at)
{
    __m512i vector = _mm512_loadu_si512(bytes + at);

    if (copy)
        _mm512_storeu_si512(copy + at, vector);
    return vector;
}

WITH_INSTRUCTIONS static uint32_t reduce(__m512i rest)
{
    const __mmask8 last_quarter = 0xc0;
    __m512i quarters =
        fold(rest, _mm512_loadu_si512(to_last_quarter), _mm512_maskz_mov_epi64(last_quarter, rest));
    __m256i halves = _mm512_castsi512_si256(quarters) ^ _mm512_extracti64x4_epi64(quarters, 1);
    __m128i sum = _mm256_castsi256_si128(halves) ^ _mm256_extracti128_si256(halves, 1);

    return (uint32_t)_mm_crc32_u64(_mm_crc32_u64(0, (uint64_t)sum[0]), (uint64_t)sum[1]);
}

/* Four chains hide the multiplication's latency. */
WITH_INSTRUCTIONS uint32_t nf_crc32c_fold(uint32_t state, void *copy, const void *bytes,
                                          size_t size)
{
    __m512i step = in_each_quarter(&by_four_vectors);
    __m512i chains[4];
    size_t at = 0;

    for (size_t i = 0; i < 4; i++, at += VECTOR)
        chains[i] = take(copy, bytes, at);
    chains[0] ^= _mm512_maskz_set1_epi32(1, (int)state);
    while (at + 4 * VECTOR <= size) {
        for (size_t i = 0; i < 4; i++, at += VECTOR)
            chains[i] = fold(chains[i], step, take(copy, bytes, at));
    }
    step = in_each_quarter(&by_one_vector);
    __m512i rest = fold(fold(chains[0], step, chains[1]), in_each_quarter(&by_two_vectors),
                        fold(chains[2], step, chains[3]));
    for (; at < size; at += VECTOR)
        rest = fold(rest, step, take(copy, bytes, at));
    return reduce(rest);
}

#else

bool nf_crc32c_folding_init(void)
{
    return false;
}

uint32_t nf_crc32c_fold(uint32_t state, void *copy, const void *bytes, size_t size)
{
    (void)copy;
    (void)bytes;
    (void)size;
    return state;
}

#endif
