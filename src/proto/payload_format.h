/* What an operation's blocks hold. A lane only numbers, times and repairs them.
 *
 * Plain cargo is the caller's vector as it lies. Coded cargo goes through a codec, after blocks of
 * scales where that has any. Sparse cargo is fragments. */
#ifndef NF_PROTO_PAYLOAD_FORMAT_H
#define NF_PROTO_PAYLOAD_FORMAT_H

#include "proto/operation.h"

struct nf_lane;
struct nf_block;

/* One slot's worth. */
struct nf_block_descriptor {
    union {
        struct nf_span bytes; /* of the vector */
        struct nf_span turn;  /* scales: the places in the lane's stripe of the blocks they serve */
        uint64_t piece;       /* a fragment: its block's number */
    };
    uint32_t scales; /* coded: where its own lie in the lane's `scales` */
    bool is_scales;
    uint8_t slots;   /* that are sent together: 1, but for a sparse block */
    uint8_t packets; /* the first so many of them are sent; the others only if asked for */
    uint8_t index;   /* among them */
};

/* A contribution in the making. The header has the operation's type and operator. */
struct nf_packet_buffer {
    _Alignas(NF_CACHE_LINE) char scratch[NF_BLOCK_MAX];
    struct nf_send send;
    struct nf_header header;
};

struct nf_payload_format {
    /* Readies the lane for its operation, and returns how many slots it takes of that. */
    uint64_t (*begin)(struct nf_lane *lane);
    /* Describes what the lane sends next. False if that has to wait for a result. */
    bool (*peek)(struct nf_lane *lane, struct nf_block_descriptor *descriptor);
    /* Fills in the payload, the same each time. */
    void (*pack)(const struct nf_lane *lane, const struct nf_block *block,
                 struct nf_packet_buffer *packet);
    /* Stores a result. Returns how many of the load's `slots` have a packet on the way down, or 0
     * if the result does not fit the block. */
    uint32_t (*unpack)(const struct nf_lane *lane, const struct nf_block *block,
                       const struct nf_packet *result);
};

extern const struct nf_payload_format nf_format_plain;
extern const struct nf_payload_format nf_format_coded;
extern const struct nf_payload_format nf_format_sparse;

#endif
