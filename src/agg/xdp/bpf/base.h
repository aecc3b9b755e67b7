/* What the parts of the kernel's program have in common. */
#ifndef NF_AGG_XDP_BPF_BASE_H
#define NF_AGG_XDP_BPF_BASE_H

#include "agg/xdp/shared.h"

#include <linux/bpf.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define INLINE static inline __attribute__((always_inline))

/* The verifier follows a static function again on every path that calls it, and a global one only
 * once. So all long work that needs no hook is global. Such a function must return a number, and
 * test its pointers for NULL. Each stands for as many bytes as its type has. */
#define GLOBAL __attribute__((noinline))

/* Long loops go through bpf_loop() in such steps, so that the verifier follows only one. */
#define CHUNK 256
#define CHUNKS_FOR(size) (((size) + CHUNK - 1) / CHUNK)

#define CRC_SIZE ((uint32_t)sizeof(uint32_t))
#define DATAGRAM_MAX (NF_HEADER_SIZE + NF_BLOCK_MAX + CRC_SIZE)

struct block {
    char bytes[CHUNKS_FOR(NF_BLOCK_MAX) * CHUNK];
};

/* What UDP carries: a header, a payload, and the CRC32C of both. */
union datagram {
    struct {
        struct nf_header header;
        struct block payload;
    };
    uint8_t bytes[CHUNKS_FOR(DATAGRAM_MAX) * CHUNK];
};

INLINE uint32_t datagram_size(uint32_t payload_length)
{
    return NF_HEADER_SIZE + payload_length + CRC_SIZE;
}

const volatile struct nf_xdp_constants constants = {0};

/* The verifier must see the test on the very register that is used afterwards. It is one
 * comparison, because clang would turn a lower bound of 1 into "not 0", which tells older verifiers
 * nothing. */
INLINE bool is_within(uint64_t *value, uint64_t low, uint64_t high)
{
    uint64_t above = *value - low;

    barrier_var(above);
    if (above > high - low)
        return false;
    barrier_var(above);
    *value = above + low;
    return true;
}

/* A packet in either hook. Exactly one is set. */
struct hook {
    struct xdp_md *xdp;
    struct __sk_buff *skb;
};

INLINE bool load(struct hook hook, bool in_tc, uint32_t offset, void *to, uint64_t size)
{
    return (in_tc ? bpf_skb_load_bytes(hook.skb, offset, to, (uint32_t)size)
                  : bpf_xdp_load_bytes(hook.xdp, offset, to, (uint32_t)size)) == 0;
}

#endif
