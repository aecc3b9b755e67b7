/* The trailer of a clear packet. eBPF has no instruction for a CRC, so this slices by 16. */
#ifndef NF_AGG_XDP_BPF_CRC32C_H
#define NF_AGG_XDP_BPF_CRC32C_H

#include "agg/xdp/bpf/base.h"

#define SLICE NF_XDP_CRC_SLICE

struct crc_loop {
    const uint8_t *bytes;
    uint64_t size;
    uint32_t state;
};

/* Older verifiers know no bounds for the XOR of two variables. So this hides the bounds from clang
 * too, which then keeps the mask that follows. */
INLINE uint64_t opaque_xor(uint32_t a, uint32_t b)
{
    uint64_t result = a ^ b;

    barrier_var(result);
    return result;
}

/* Only the first four bytes wait for the state, so they are looked up last. */
INLINE uint32_t add_slice(uint32_t state, const uint8_t *bytes)
{
    uint64_t first = opaque_xor(state, *(const uint32_t *)bytes);
    uint32_t next = 0;

#pragma unroll
    for (size_t i = SLICE; i-- > 0;) {
        uint64_t byte = i < sizeof state ? first >> 8 * i & UINT8_MAX : bytes[i];

        next ^= constants.crc_tables[SLICE - 1 - i][byte];
        barrier_var(next); /* Or else clang loads all the entries first, and spills them. */
    }
    return next;
}

static long crc_chunk(uint64_t index, struct crc_loop *loop)
{
    if (!is_within(&index, 0, CHUNKS_FOR(DATAGRAM_MAX) - 1))
        return 1;
    const uint8_t *bytes = loop->bytes + index * CHUNK;
    uint64_t left = loop->size - index * CHUNK;
    uint32_t state = loop->state;

    for (uint64_t done = 0; done < CHUNK && done + SLICE <= left; done += SLICE)
        state = add_slice(state, bytes + done);
    loop->state = state;
    return 0;
}

/* Takes one of the bytes after the last whole slice. */
static long crc_byte(uint64_t index, struct crc_loop *loop)
{
    uint64_t at = loop->size / SLICE * SLICE + index;

    if (!is_within(&at, 0, DATAGRAM_MAX))
        return 1;
    loop->state = constants.crc_tables[0][opaque_xor(loop->state, loop->bytes[at]) & UINT8_MAX] ^
                  loop->state >> 8;
    return 0;
}

/* Returns the CRC32C of the header and of `length` bytes of payload. */
GLOBAL uint32_t crc32c(const union datagram *datagram, uint32_t length)
{
    if (!datagram)
        return 0;
    struct crc_loop loop = {datagram->bytes, NF_HEADER_SIZE + length, UINT32_MAX};

    bpf_loop(CHUNKS_FOR(NF_HEADER_SIZE + length), crc_chunk, &loop, 0);
    bpf_loop((NF_HEADER_SIZE + length) % SLICE, crc_byte, &loop, 0);
    return ~loop.state;
}

/* Returns NULL for a length that no payload has. */
INLINE uint32_t *trailer_of(union datagram *datagram, uint64_t length)
{
    return is_within(&length, 0, NF_BLOCK_MAX) ? (void *)(datagram->payload.bytes + length) : NULL;
}

#endif
