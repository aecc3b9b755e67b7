/* What the daemon and the kernel's program both see. Each job has a region of memory, with its
 * nodes, and either engine may take any packet: the one that holds the lane's lock. */
#ifndef NF_AGG_XDP_SHARED_H
#define NF_AGG_XDP_SHARED_H

#include "proto/slot.h"

#define NF_PARENT NF_CHILDREN_MAX /* The parent's index among a lane's neighbours. */
/* Spare bytes after a region's last node. They let the verifier prove that any block is in bounds.
 */
#define NF_XDP_SLACK 16384

#define NF_XDP_CRC_SLICE 16 /* The bytes that the kernel's CRC takes in one step. */

/* The daemon sets these before it loads the program. */
struct nf_xdp_constants {
    uint32_t last_offset; /* The last place in a region where something may start. */
    /* Entry [n][b] is what the byte b, followed by n zeros, adds to a CRC32C. */
    uint32_t crc_tables[NF_XDP_CRC_SLICE][256];
};

/* In the network's byte order. IPv4 is held IPv4-mapped. */
struct nf_xdp_endpoints {
    uint32_t remote[4];
    uint32_t local[4];
    uint16_t remote_port;
    uint16_t local_port;
};

/* The path to one neighbour. The daemon records the endpoints of each packet that it accepts, and
 * the kernel takes only packets with the same endpoints. So it never takes one that is being
 * forwarded, or one that the firewall would refuse. It learns the link from those packets, and
 * sends only on that link. */
struct nf_xdp_path {
    struct nf_xdp_endpoints endpoints;
    uint32_t device;  /* The interface index, or 0 until the link is learnt. */
    uint8_t macs[12]; /* As in a received frame: our address, then the neighbour's. */
};

struct nf_xdp_lane { // NOLINT(*.Padding): the node must come last
    /* A spin lock, held for about a microsecond. The daemon may be interrupted while it holds the
     * lock, even by the kernel's engine, so that engine gives up after a short wait. */
    uint64_t locked;
    /* For IPv4 and for IPv6: the children whose links the kernel has learnt, and the parent. */
    uint64_t reached[2];
    bool reaches_parent[2];
    /* The last contribution went to the daemon. A probe must not overtake it. */
    bool deferred;
    uint32_t slots; /* The offsets in the region of the node's slots and packets. */
    uint32_t packets;
    struct nf_xdp_path paths[NF_CHILDREN_MAX + 1];
    _Alignas(64) struct nf_node node; /* The node's arrays follow it. */
};

static inline void nf_xdp_forget_link(struct nf_xdp_lane *lane, uint64_t neighbour)
{
    lane->paths[neighbour].device = 0;
    for (unsigned family = 0; family < 2; family++) {
        if (neighbour == NF_PARENT)
            lane->reaches_parent[family] = false;
        else
            lane->reached[family] &= ~(UINT64_C(1) << neighbour);
    }
}

/* The start of a region. */
struct nf_xdp_directory {
    uint32_t lanes[NF_LANES_MAX]; /* Each lane's offset in the region, or 0 for none. */
};

/* The kernel keeps one of these for each processor. */
struct nf_xdp_counts {
    uint64_t verdicts[NF_STALE + 1];
    uint64_t folded_bytes;
    uint64_t result_bytes;
    uint64_t resent_bytes;
    uint64_t unsent;
};

_Static_assert(sizeof(struct nf_xdp_lane) <= NF_XDP_SLACK, "a lane lies inside");

#endif
