/* The table of operations that each transport implements.
 *
 * A transport belongs to one set (transports.h), and one thread at a time may call it. No
 * operation blocks. To add a transport, give it a value of enum nf_transport_kind, a slot of the
 * poller, and a row in transports.c. */
#ifndef NF_TRANSPORT_TRANSPORT_H
#define NF_TRANSPORT_TRANSPORT_H

#include "net/poller.h"
#include "transport/receiver.h"

/* How the transports divide the poller's slots. UDP has those from 0. */
#define NF_UDP_SLOTS (NF_POLLER_SLOTS - 2)
#define NF_TCP_SLOT NF_UDP_SLOTS
#define NF_SHM_SLOT (NF_UDP_SLOTS + 1)

/* What the transports need to find a route to a neighbour in a tree. */
struct nf_neighbour {
    /* For shared memory. Leave `token` 0 to ask for a route over the network. */
    uint64_t token;
    uint32_t lane;
    uint32_t rank;
    /* For the network. */
    struct nf_address address;
    uint32_t socket; /* The local socket that UDP sends from. */
    bool over_tcp;
    uint32_t shard; /* The rank's shard that TCP dials. */
};

struct nf_capacity {
    uint32_t block;   /* The largest payload in bytes, or 0 if the route leads nowhere. */
    uint32_t packets; /* How many of that size may be in flight without overflowing a buffer. */
    bool lossless;    /* The transport pushes back in place of dropping, and needs no probes. */
};

/* The first member of each transport's own struct. */
struct nf_transport {
    const struct nf_transport_ops *ops;
};

struct nf_transport_ops {
    /* Makes a transport that has no descriptor yet. It adds later ones to `poller`. Returns NULL
     * without memory. */
    struct nf_transport *(*open)(struct nf_poller *poller);

    /* Returns false if this transport does not reach the neighbour. */
    bool (*route)(struct nf_transport *transport, const struct nf_neighbour *neighbour,
                  struct nf_route *route);

    /* Queues a packet, and keeps the order on each route. Unless the transport is lossless, it
     * may drop a packet for which it has no room. */
    void (*send)(struct nf_transport *transport, const struct nf_send *send);

    /* As in struct nf_sink. It may be NULL. */
    void *(*reserve)(struct nf_transport *transport, uint32_t size);

    /* Sends what is queued. Returns false if some of that work has to be tried again. */
    bool (*flush)(struct nf_transport *transport);

    /* Delivers a bounded number of packets. `ready` has a bit for each readable slot of the poller.
     * A slot stays readable while packets remain. */
    void (*poll)(struct nf_transport *transport, uint64_t ready, struct nf_receiver *receiver);

    /* What a route carries in blocks of at most `block` bytes, as far as this host can tell. */
    struct nf_capacity (*capacity)(struct nf_transport *transport, const struct nf_route *route,
                                   uint32_t block);

    /* Frees the transport. `forked` says that this process is a child of the one that opened it. */
    void (*close)(struct nf_transport *transport, bool forked);
};

#endif
