/* The checksums of IP and UDP. They are kept as sums of 32-bit words, which fold to the same 16
 * bits. */
#ifndef NF_AGG_XDP_BPF_CHECKSUM_H
#define NF_AGG_XDP_BPF_CHECKSUM_H

#include "agg/xdp/bpf/base.h"

#include <linux/in.h>

#define SUM_WORDS(words, count)                                           \
    ({                                                                    \
        uint64_t sum_ = 0;                                                \
        _Pragma("unroll") for (size_t i_ = 0; i_ < (count); i_++) sum_ += \
            ((const uint32_t *)(words))[i_];                              \
        sum_;                                                             \
    })

INLINE uint16_t fold_sum(uint64_t sum)
{
    sum = (sum & UINT32_MAX) + (sum >> 32);
    sum = (sum & UINT16_MAX) + (sum >> 16);
    sum = (sum & UINT16_MAX) + (sum >> 16);
    return (uint16_t)((sum & UINT16_MAX) + (sum >> 16));
}

#define SUM_STEP 64
_Static_assert(DATAGRAM_MAX + SUM_STEP <= sizeof(union datagram), "there is room for padding");

struct summing {
    const uint8_t *bytes;
    uint64_t size;
    uint64_t sum;
};

static long sum_chunk(uint64_t index, struct summing *summing)
{
    if (!is_within(&index, 0, CHUNKS_FOR(DATAGRAM_MAX) - 1))
        return 1;
    const uint8_t *bytes = summing->bytes + index * CHUNK;
    uint64_t left = summing->size - index * CHUNK;
    uint64_t sum = summing->sum;

    for (uint64_t done = 0; done < CHUNK && done < left; done += SUM_STEP)
        sum += SUM_WORDS(bytes + done, SUM_STEP / 4);
    summing->sum = sum;
    return 0;
}

/* It pads the datagram with zeros, for the last step. */
GLOBAL uint64_t sum_datagram(union datagram *datagram, uint64_t size)
{
    if (!datagram || !is_within(&size, 0, DATAGRAM_MAX))
        return 0;
    struct summing summing = {datagram->bytes, size};
    uint64_t *padding = (void *)(datagram->bytes + size);

    for (size_t i = 0; i < SUM_STEP / sizeof *padding; i++)
        padding[i] = 0;
    bpf_loop((uint32_t)CHUNKS_FOR(size), sum_chunk, &summing, 0);
    return summing.sum;
}

/* An IPv4-mapped address sums as the IPv4 address does, since its 0xffff adds nothing. */
INLINE uint64_t sum_pseudo_header(const struct nf_xdp_endpoints *endpoints, uint16_t udp_length)
{
    return SUM_WORDS(endpoints, 8) + bpf_htons(IPPROTO_UDP) + udp_length;
}

#endif
