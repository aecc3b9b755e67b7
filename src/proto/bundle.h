/* Bundles: how payloads of varying length cross a network.
 *
 * A short datagram has the same headers as a full one, and ends a GSO batch. So a sender lays the
 * packets of consecutive blocks end to end, and cuts that stream into full datagrams. The receiver
 * takes them apart again, and lanes and nodes see only ordinary packets. This serves compressed
 * blocks, sparse fragments and bare headers alike, and blocks that no longer fit the path's MTU.
 *
 * A bundle has the header of its first member, with another kind. Each further member has the next
 * sequence, and in a result the next stamp. The payload is an offset, and then a descriptor and the
 * bytes of each member. The first member starts at the offset, and the last may be cut short. */
#ifndef NF_PROTO_BUNDLE_H
#define NF_PROTO_BUNDLE_H

#include "proto/sink.h"

/* The offset and the descriptors have 16 bits. A descriptor is the member's whole size, with this
 * bit if it is compressed. */
#define NF_MEMBER_COMPRESSED 0x8000U
#define NF_MEMBERS_MAX NF_BATCH_PACKETS_MAX

static inline bool nf_is_bundle(const struct nf_header *header)
{
    return header->kind == NF_CONTRIBUTIONS || header->kind == NF_RESULTS;
}

/* Returns the header of the packet that comes `count` blocks after this one. */
static inline struct nf_header nf_header_after(struct nf_header header, uint32_t count)
{
    header.sequence += count;
    if (header.kind == NF_RESULT)
        header.stamp += count;
    return header;
}

/* ---- Sending ---- */

/* The caller sets the first three fields, and zeroes the rest. */
struct nf_bundler {
    struct nf_sink *sink;
    char *buffer;
    uint32_t room; /* The largest payload of a datagram: the buffer's size, or less. */
    /* The bundle that is being filled. */
    uint32_t members;
    uint32_t size;
    uint32_t batch;
    const struct nf_route *route;
    struct nf_header first;
};

/* Sends a packet, now or by the next flush, and keeps the packets' order. Its route must stay valid
 * until then. Returns how many bytes compression and quantizing have kept off the network. */
uint32_t nf_bundler_send(struct nf_bundler *bundler, const struct nf_send *send, bool compress);

void nf_bundler_flush(struct nf_bundler *bundler);

/* ---- Receiving ---- */

/* The most members that can be incomplete at once. A further one replaces the oldest. */
#define NF_REASSEMBLY_PACKETS 256

/* Joins the members that were cut. One serves any number of senders, lanes and jobs. */
struct nf_reassembly;

/* For payloads of up to `block` bytes. Returns NULL without memory. Release it with free(). */
struct nf_reassembly *nf_reassembly_create(uint32_t block);

/* Delivers a bundle's members, and any other packet as it is. Returns the worst verdict. */
enum nf_verdict nf_unbundle(struct nf_reassembly *reassembly, const struct nf_packet *packet,
                            const struct nf_route *from, nf_deliver_fn deliver, void *context);

#endif
