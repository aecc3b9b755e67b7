/* The lossless codec, in each instruction set that this processor has. */
#include "fuzz.h"

#include "reduce/lossless_sets.h"
#include "support/lossless_reference.h"

/* Each decoder must agree with the reference. Returns the length, with the bytes in `expected`. */
static size_t decode_everywhere(uint8_t *expected, struct input input)
{
    static uint8_t decoded[NF_LOSSLESS_BUFFER];
    const struct nf_lossless_set *sets[NF_KERNEL_SETS_MAX];
    unsigned count = nf_lossless_available(sets);
    unsigned methods = 0;
    size_t length = reference_decode(expected, input.bytes, input.size, &methods);

    for (unsigned i = 0; i < count; i++) {
        if (sets[i]->decode(decoded, input.bytes, input.size) != length ||
            memcmp(decoded, expected, length) != 0)
            abort();
    }
    return length;
}

static void check_round_trip(struct input payload, unsigned type)
{
    static uint8_t first[NF_LOSSLESS_BUFFER];
    static uint8_t other[NF_LOSSLESS_BUFFER];
    const struct nf_lossless_set *sets[NF_KERNEL_SETS_MAX];
    unsigned count = nf_lossless_available(sets);
    size_t size = sets[0]->encode(first, payload.bytes, payload.size, type);

    for (unsigned i = 1; i < count; i++) {
        if (sets[i]->encode(other, payload.bytes, payload.size, type) != size ||
            memcmp(first, other, size) != 0)
            abort();
    }
    if (size > 0 && (decode_everywhere(other, (struct input){first, size}) != payload.size ||
                     memcmp(other, payload.bytes, payload.size) != 0))
        abort();
}

/* The first byte is a type. The rest is decoded, and also taken as a payload to encode. */
static void decode_and_encode(struct input input)
{
    static uint8_t decoded[NF_LOSSLESS_MAX];
    unsigned type = take_byte(&input);

    check_round_trip((struct input){decoded, decode_everywhere(decoded, input)}, type);
    check_round_trip(input, type);
}

const struct target lossless_targets[] = {{"lossless", decode_and_encode}, {0}};
