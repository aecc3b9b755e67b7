/* Where the core's packets go. The driver supplies it: sockets, or a simulated network. */
#ifndef NF_PROTO_SINK_H
#define NF_PROTO_SINK_H

#include "base/address.h"
#include "base/numbers.h"
#include "proto/wire.h"

enum nf_transport_kind {
    NF_TRANSPORT_UDP,
    NF_TRANSPORT_TCP,
    NF_TRANSPORT_SHM,
    NF_TRANSPORT_COUNT,
    /* Between a rank and a node in the same process. No driver sees such a route. */
    NF_TRANSPORT_LOOPBACK = NF_TRANSPORT_COUNT,
};

/* How to reach a neighbour. The core only stores routes and hands them back. A route has no
 * padding, so routes compare with memcmp(). */
struct nf_route {
    struct nf_address remote;
    uint8_t local[16];  /* The address to send from. All zero lets the system choose. */
    uint32_t transport; /* An enum nf_transport_kind. It gives the other fields their meaning. */
    uint32_t handle;    /* The transport's own number for a socket or an edge. */
    /* On a route to a parent: the plan's number for the participant at its end, and if that is a
     * rank, its shard that runs the lane. */
    uint16_t participant;
    uint16_t shard;
};

/* The handle of a route over TCP to a parent, which the transport dials. */
#define NF_TCP_DIALLED 0

static inline bool nf_route_is_dialled(const struct nf_route *route)
{
    return route->transport == NF_TRANSPORT_TCP && route->handle == NF_TCP_DIALLED;
}

/* Within a host, bytes are cheaper than the time that it takes to save them. */
static inline bool nf_route_crosses_network(const struct nf_route *route)
{
    return route->transport == NF_TRANSPORT_UDP || route->transport == NF_TRANSPORT_TCP;
}

struct nf_send {
    const struct nf_route *route;
    const struct nf_header *header;
    const void *payload;
    uint32_t length;
    uint32_t batch; /* The most packets that may share a burst with this one. 0 means 1. */
    /* The header and the payload are those of the sink's last packet, which had another route. So
     * the sink may use its work on that one again. */
    bool repeats;
    bool ect; /* The network may mark it in place of dropping it. */
};

/* A sink copies what it is given. It may hold packets back and may lose them, and it keeps the
 * order on each route. */
struct nf_sink {
    void (*send)(struct nf_sink *sink, const struct nf_send *send);
    /* It may be NULL, and may return NULL. Otherwise it returns room for a datagram of so many
     * bytes. If the next send has its header there, with the payload behind it, nothing is copied.
     * The bytes stay there for the sends that repeat them. */
    void *(*reserve)(struct nf_sink *sink, const struct nf_route *route, uint32_t size);
};

/* The packet is valid only during the call. */
typedef enum nf_verdict (*nf_deliver_fn)(void *context, const struct nf_packet *packet,
                                         const struct nf_route *from);

/* The largest block that fits a UDP packet to `remote` on a path with this MTU. It is never less
 * than NF_BLOCK_MIN. */
static inline uint32_t nf_block_for_mtu(uint32_t mtu, const struct nf_address *remote)
{
    uint32_t headers = (nf_address_is_v4(remote) ? 20U : 40U) + 8 + NF_OVERHEAD;
    uint32_t room = mtu > headers ? mtu - headers : 0;

    return (uint32_t)nf_max(nf_min(room - room % NF_BLOCK_ALIGN, NF_BLOCK_MAX), NF_BLOCK_MIN);
}

/* How many packets of `block` bytes fit a UDP socket's buffer, even if they arrive one by one. */
static inline uint32_t nf_packets_for_buffer(uint32_t buffer, uint32_t block)
{
    const uint32_t skb_tail = 384; /* Linux's bookkeeping inside a power-of-two allocation. */
    const uint32_t skb_head = 256; /* Its bookkeeping beside that allocation. */

    return (uint32_t)(buffer / (2 * nf_power_below(NF_OVERHEAD + block + skb_tail) + skb_head));
}

/* The echoes that have answered the hellos on one edge. */
struct nf_echoes {
    uint32_t block; /* The size of the largest. */
    uint32_t count; /* How many had that size. */
};

static inline void nf_echoes_add(struct nf_echoes *echoes, const struct nf_packet *echo)
{
    if (echo->length > echoes->block)
        *echoes = (struct nf_echoes){echo->length};
    echoes->count += echo->length == echoes->block;
}

#endif
