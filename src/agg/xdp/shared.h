/* What the daemon and the kernel's program both see. Each job has a region of memory, with its
 * nodes, and either engine may take any packet: the one that holds the lane's lock. */
#ifndef NF_AGG_XDP_SHARED_H
#define NF_AGG_XDP_SHARED_H

#include "proto/slot.h"

#define NF_PARENT NF_CHILDREN_MAX /* its place among the neighbours */
/* After a region's last node. With this much, the verifier sees that any block lies inside. */
#define NF_XDP_SLACK 16384

/* In the network's byte order. IPv4 is held IPv4-mapped. */
struct nf_xdp_ends {
    uint32_t remote[4];
    uint32_t local[4];
    uint16_t remote_port;
    uint16_t local_port;
};

/* The daemon notes the ends of each packet that it accepts, and the kernel takes only packets with
 * those. So it never mistakes one that is passing through, or one that the firewall would refuse.
 * It learns the link from them, and sends on no other. */
struct nf_xdp_way {
    struct nf_xdp_ends ends;
    uint32_t device;  /* 0 until then */
    uint8_t macs[12]; /* of what arrives: ours, then the neighbour's */
};

struct nf_xdp_lane { // NOLINT(*.Padding): the node must come last
    /* For about a microsecond. But the daemon may be interrupted meanwhile, even by the kernel's
     * engine, so that one waits only briefly. */
    uint64_t locked;
    /* For IPv4 and for IPv6: the children whose links the kernel has learnt, and the parent. */
    uint64_t reached[2];
    bool reaches_parent[2];
    /* The last contribution went to the daemon. A probe must not overtake it. */
    bool deferred;
    uint32_t slots; /* where the node's lie in the region */
    uint32_t packets;
    struct nf_xdp_way ways[NF_CHILDREN_MAX + 1];
    _Alignas(64) struct nf_node node; /* the rest of it follows */
};

static inline void nf_xdp_forget_link(struct nf_xdp_lane *lane, uint64_t neighbour)
{
    lane->ways[neighbour].device = 0;
    for (unsigned family = 0; family < 2; family++) {
        if (neighbour == NF_PARENT)
            lane->reaches_parent[family] = false;
        else
            lane->reached[family] &= ~(UINT64_C(1) << neighbour);
    }
}

/* The start of a region. */
struct nf_xdp_directory {
    uint32_t lanes[NF_LANES_MAX]; /* where each lies; 0 for none */
};

/* Of each processor. */
struct nf_xdp_counts {
    uint64_t verdicts[NF_STALE + 1];
    uint64_t folded_bytes;
    uint64_t result_bytes;
    uint64_t resent_bytes;
    uint64_t unsent;
};

_Static_assert(sizeof(struct nf_xdp_lane) <= NF_XDP_SLACK, "a lane lies inside");

#endif
