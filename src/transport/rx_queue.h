/* Reads many datagrams in one call, and takes GRO batches and runs of bare headers apart. */
#ifndef NF_TRANSPORT_RX_QUEUE_H
#define NF_TRANSPORT_RX_QUEUE_H

#include "proto/sink.h"
#include "transport/udp_socket.h"

struct nf_receiver {
    enum nf_verdict (*receive)(struct nf_receiver *receiver, const struct nf_packet *packet,
                               const struct nf_route *from);
    uint64_t verdicts[NF_VERDICT_COUNT]; /* datagrams, by what became of them */
};

/* Parses a datagram, adds `flags`, hands it over, and counts the verdict. */
static inline void nf_receive_datagram(struct nf_receiver *receiver, const void *datagram,
                                       size_t size, uint8_t flags, const struct nf_route *from)
{
    struct nf_packet packet;
    enum nf_verdict verdict = nf_packet_parse(&packet, datagram, size);

    if (verdict == NF_ACCEPTED) {
        /* A needless store would stall the node's wider loads until the last fold has been written.
         */
        if (flags)
            packet.header.flags |= flags;
        verdict = receiver->receive(receiver, &packet, from);
    }
    receiver->verdicts[verdict]++;
}

struct nf_rx_queue;

/* Returns NULL without memory; free() frees it. */
struct nf_rx_queue *nf_rx_queue_create(void);

/* Hands over what one read of the socket brings. `index` goes into each route. An ECN mark
 * arrives as the flag NF_CONGESTED. */
void nf_rx_queue_read(struct nf_rx_queue *rx_queue, const struct nf_udp_socket *udp, uint32_t index,
                      struct nf_receiver *receiver);

#endif
