#include "crypto/crc32c.h"

#include "crypto/crc32c_folding.h"

#include <pthread.h>
#include <stdbool.h>
#include <string.h>

#if defined(__x86_64__)
#include <nmmintrin.h>
#define WITH_INSTRUCTION __attribute__((target("sse4.2")))
#define HAS_INSTRUCTION() __builtin_cpu_supports("sse4.2")
#define ADD_WORD _mm_crc32_u64
#elif defined(__aarch64__)
#include <arm_acle.h>
#include <sys/auxv.h>
#define WITH_INSTRUCTION __attribute__((target("+crc")))
#define HAS_INSTRUCTION() (getauxval(AT_HWCAP) & HWCAP_CRC32)
#define ADD_WORD(state, word) __crc32cd((uint32_t)(state), word)
#else
#define WITH_INSTRUCTION
#define HAS_INSTRUCTION() false
#define ADD_WORD(state, word) ((state) ^ (word))
#endif

/* The instruction takes three cycles, and one can start in each. So three stripes run side by side.
 * Six of this size are a packet at an MTU of 1,500. */
#define STRIPE ((size_t)240)

static pthread_once_t once = PTHREAD_ONCE_INIT;
static bool has_instruction;
static bool has_folding;
static uint32_t after_byte[256];
static uint32_t after_stripe[4][256]; /* What a stripe of zeros makes of each byte of a state. */

static uint32_t add_bytes(uint32_t state, const uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        state = after_byte[(uint8_t)state ^ bytes[i]] ^ state >> 8;
    return state;
}

static void make_tables(void)
{
    static const uint8_t zeros[STRIPE];

    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t state = byte;

        for (unsigned bit = 0; bit < 8; bit++)
            state = nf_crc32c_times_x(state);
        after_byte[byte] = state;
    }
    for (uint32_t i = 0; i < 4 * 256; i++)
        after_stripe[i / 256][i % 256] = add_bytes(i % 256 << i / 256 * 8, zeros, STRIPE);
    has_instruction = HAS_INSTRUCTION();
    has_folding = nf_crc32c_folding_init();
}

static uint64_t skip_stripe(uint64_t state)
{
    return after_stripe[0][(uint8_t)state] ^ after_stripe[1][(uint8_t)(state >> 8)] ^
           after_stripe[2][(uint8_t)(state >> 16)] ^ after_stripe[3][(uint8_t)(state >> 24)];
}

static uint64_t word_at(const uint8_t *bytes)
{
    uint64_t word = 0;

    memcpy(&word, bytes, sizeof word);
    return word;
}

WITH_INSTRUCTION static uint32_t add_words(uint32_t first, const uint8_t *bytes, size_t size)
{
    uint64_t state = first;

    for (; size >= 3 * STRIPE; size -= 3 * STRIPE, bytes += 3 * STRIPE) {
        uint64_t second = 0;
        uint64_t third = 0;

        for (size_t at = 0; at < STRIPE; at += sizeof state) {
            state = ADD_WORD(state, word_at(bytes + at));
            second = ADD_WORD(second, word_at(bytes + STRIPE + at));
            third = ADD_WORD(third, word_at(bytes + 2 * STRIPE + at));
        }
        state = skip_stripe(skip_stripe(state) ^ second) ^ third;
    }
    for (; size >= sizeof state; size -= sizeof state, bytes += sizeof state)
        state = ADD_WORD(state, word_at(bytes));
    return add_bytes((uint32_t)state, bytes, size);
}

uint32_t nf_crc32c_portable(const void *bytes, size_t size)
{
    pthread_once(&once, make_tables);
    return ~add_bytes(UINT32_MAX, bytes, size);
}

/* `copy` may be NULL. */
static uint32_t add(uint32_t state, uint8_t *copy, const uint8_t *bytes, size_t size)
{
    size_t folded = 0;

    pthread_once(&once, make_tables);
    if (has_folding && size >= NF_CRC32C_FOLDED_MIN) {
        folded = size - size % NF_CRC32C_VECTOR;
        state = nf_crc32c_fold(state, copy, bytes, folded);
    }
    if (folded == size)
        return state;
    if (copy)
        memcpy(copy + folded, bytes + folded, size - folded);
    return (has_instruction ? add_words : add_bytes)(state, bytes + folded, size - folded);
}

uint32_t nf_crc32c(const void *bytes, size_t size)
{
    return ~add(UINT32_MAX, NULL, bytes, size);
}

uint32_t nf_crc32c_copy(uint32_t before, void *copy, const void *bytes, size_t size)
{
    return ~add(~before, copy, bytes, size);
}
