/* Segmentation and reassembly of packets between ranks.
 *
 * If a path's MTU falls during an operation, the block size cannot change, because blocks are
 * partly folded. So the ranks cut their packets into segments until that operation has ended. */
#ifndef NF_PROTO_SEGMENT_H
#define NF_PROTO_SEGMENT_H

#include "proto/sink.h"

/* The start of a segment's payload. A part of the original payload follows it. The segment's header
 * is the original one, except that its kind is NF_SEGMENT. */
struct nf_segment_prefix {
    /* Counts the packets that the sender has segmented. A retransmission gets a new number, so
     * segments of different transmissions are never joined. */
    uint64_t serial;
    uint16_t sender; /* The sender's rank. */
    uint16_t length; /* Bytes in the original payload. */
    uint16_t offset; /* Where this part lies in it: a multiple of NF_BLOCK_ALIGN. */
    uint8_t kind;    /* The original packet's kind. */
    uint8_t reserved;
};

_Static_assert(sizeof(struct nf_segment_prefix) == 16, "the prefix has no padding");

struct nf_segmenter {
    uint32_t size; /* The largest payload of a segment, at least NF_BLOCK_MIN. */
    uint16_t sender;
    uint64_t serial; /* The number of the last packet that was segmented. */
};

/* Sends a contribution or a result to `sink` as segments. */
void nf_segmenter_send(struct nf_segmenter *segmenter, struct nf_sink *sink,
                       const struct nf_send *send);

/* The most packets that can be incomplete at once. A further one replaces the oldest. */
#define NF_REASSEMBLY_PACKETS 256

struct nf_reassembly;

/* For payloads of up to `block` bytes. Returns NULL without memory. Release it with free(). */
struct nf_reassembly *nf_reassembly_create(uint32_t block);

/* Stores a segment. If that completes a packet, `whole` is set to it, and stays valid until the
 * next call. Otherwise `whole->payload` is NULL. */
enum nf_verdict nf_reassembly_add(struct nf_reassembly *reassembly, const struct nf_packet *segment,
                                  struct nf_packet *whole);

#endif
