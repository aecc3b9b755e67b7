/* Where the core's packets go. The driver supplies it: sockets, or a simulated network. */
#ifndef NF_PROTO_SINK_H
#define NF_PROTO_SINK_H

#include "base/address.h"
#include "proto/wire.h"

/* The way to a neighbour. The core only stores routes and hands them back. */
struct nf_route {
    struct nf_address remote;
    uint8_t local[16]; /* the address to send from; all zero lets the system choose */
    uint32_t socket;   /* the driver's own number, or NF_SOCKET_SELF */
};

/* Between a rank and a node in the same process. No driver sees this route. */
#define NF_SOCKET_SELF UINT32_MAX

struct nf_send {
    const struct nf_route *route;
    const struct nf_header *header;
    const void *payload;
    uint32_t length;
    uint32_t batch; /* the most packets that may share a burst with this one; 0 means 1 */
    /* The payload stays as it is until this packet has arrived, so the sink need not copy it.
     * That holds for first transmissions: nothing overwrites them before they are answered.
     * A header that lies just before a lasting payload lasts too. */
    bool lasting;
};

/* A sink may hold packets back, and may lose them. It keeps the order on each route. */
struct nf_sink {
    void (*send)(struct nf_sink *sink, const struct nf_send *send);
};

/* What has come back of the hellos on one edge. */
struct nf_echoes {
    uint32_t block; /* the largest */
    uint32_t count; /* of that size */
};

static inline void nf_echoes_add(struct nf_echoes *echoes, const struct nf_packet *echo)
{
    if (echo->length > echoes->block)
        *echoes = (struct nf_echoes){echo->length};
    echoes->count += echo->length == echoes->block;
}

static inline enum nf_verdict nf_echo(struct nf_sink *sink, const struct nf_packet *hello,
                                      const struct nf_route *from)
{
    struct nf_header header = hello->header;

    header.kind = NF_ECHO;
    sink->send(sink, &(struct nf_send){from, &header, hello->payload, hello->length, 1, false});
    return NF_ACCEPTED;
}

#endif
