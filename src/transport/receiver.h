/* Where a transport delivers the packets that arrive. */
#ifndef NF_TRANSPORT_RECEIVER_H
#define NF_TRANSPORT_RECEIVER_H

#include "base/clock.h"
#include "proto/sink.h"

struct nf_receiver {
    /* The packet and the route are valid only during the call. */
    enum nf_verdict (*receive)(struct nf_receiver *receiver, const struct nf_packet *packet,
                               const struct nf_route *from);
    /* It may be NULL. The job with this token may have news in shared memory that is no packet. */
    void (*notice)(struct nf_receiver *receiver, uint64_t token);
    uint64_t verdicts[NF_VERDICT_COUNT]; /* The number of datagrams that got each verdict. */
};

/* What the kernel says of a datagram in UDP. Other transports leave it zero. */
struct nf_ancillary {
    nf_time stamp; /* When it reached the socket, by the wall clock. */
    uint8_t traffic_class;
};

/* The wall clock may have been set back meanwhile. */
static inline struct nf_arrival_time nf_arrival_time_of(nf_time stamp)
{
    return (struct nf_arrival_time){
        (uint32_t)(stamp / NF_MICROSECOND),
        (uint32_t)nf_min((nf_max(nf_wall_clock(), stamp) - stamp) / NF_MICROSECOND, UINT32_MAX)};
}

/* Parses a datagram, delivers it, and counts the verdict. An ECN mark becomes the flag
 * NF_CONGESTED. */
static inline enum nf_verdict nf_receive_datagram(struct nf_receiver *receiver,
                                                  const void *datagram, size_t size,
                                                  struct nf_ancillary ancillary,
                                                  const struct nf_route *from)
{
    struct nf_packet packet;
    enum nf_verdict verdict = nf_packet_parse(&packet, datagram, size);

    if (verdict == NF_ACCEPTED) {
        packet.traffic_class = ancillary.traffic_class;
        if (nf_is_hello_or_echo(&packet.header) && ancillary.stamp > 0)
            packet.arrival = nf_arrival_time_of(ancillary.stamp);
        /* A needless store would stall the node's wider loads until the last fold is written. */
        if (nf_ecn_of(ancillary.traffic_class) == NF_ECN_CE)
            packet.header.flags |= NF_CONGESTED;
        verdict = receiver->receive(receiver, &packet, from);
    }
    receiver->verdicts[verdict]++;
    return verdict;
}

#endif
