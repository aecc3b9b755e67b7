/* What the parts of the kernel's program have in common. */
#ifndef NF_AGG_XDP_BPF_BASE_H
#define NF_AGG_XDP_BPF_BASE_H

#include "agg/xdp/shared.h"

#include <linux/bpf.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define INLINE static inline __attribute__((always_inline))

/* Long loops go through bpf_loop() in such steps, so that the verifier follows only one. */
#define CHUNK 256
#define CHUNKS_MAX ((NF_BLOCK_MAX + CHUNK - 1) / CHUNK)

/* The verifier must see the test on the very register that is used afterwards. */
INLINE bool is_within(uint64_t *value, uint64_t low, uint64_t high)
{
    barrier_var(*value);
    if (*value < low)
        return false;
    barrier_var(*value);
    return *value <= high;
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
