/* Payload formats: what an operation's packets hold. A lane only numbers, times and retransmits
 * packets, and asks the format's table for everything else.
 *
 * The plain format is the caller's vector, unchanged. The coded format passes the vector through a
 * codec, and sends blocks of scales first if the codec has any. The quantized format is that of the
 * int8 and int4 wires. The sparse format is fragments. The subtrees format is plain, but sends some
 * blocks as several partial totals. Filler carries nothing of the caller's. */
#ifndef NF_PROTO_PAYLOAD_FORMAT_H
#define NF_PROTO_PAYLOAD_FORMAT_H

#include "proto/operation.h"

struct nf_lane;
struct nf_block;

/* Says which data one slot carries, so that its packet can be built again at any time. */
struct nf_block_descriptor {
    union {
        struct nf_span bytes; /* Plain and coded data: a span of the vector. */
        struct nf_span turn;  /* Scales: the blocks that they serve, as places in the stripe. */
        uint64_t piece;       /* A fragment: the number of its sparse block. */
    };
    union {
        uint32_t scales; /* Coded data: the offset of its scales in the lane's `scales`. */
        uint32_t level;  /* Subtrees: whose total the slot carries, from 1. 0 is all ranks'. */
    };
    bool is_scales;
    uint8_t slots; /* How many slots are sent together. Only a sparse block has more than 1. */
    uint8_t index; /* This slot's place among them. */
};

/* A contribution that is being built. The header starts with the operation's type and operator. */
struct nf_packet_buffer {
    _Alignas(NF_CACHE_LINE) char scratch[NF_BLOCK_MAX]; /* For a payload that must be written. */
    struct nf_send send;
    struct nf_header header;
};

/* How a block uses a node's workspace while it is being folded. */
enum nf_workspace_use {
    NF_NO_WORKSPACE,
    NF_BY_SLOT,
    NF_ONE_FROM_POOL,
    NF_TWO_FROM_POOL,
    NF_WORKSPACE_USES
};

struct nf_payload_format {
    /* Prepares the lane for its operation, and returns how many slots that takes on the lane. */
    uint64_t (*begin)(struct nf_lane *lane);
    /* Returns how the operation's blocks use a node's workspace. */
    enum nf_workspace_use (*workspace_use)(const struct nf_operation *operation);
    /* Describes the block that the lane sends next. Returns false if it must wait for a result. */
    bool (*peek)(struct nf_lane *lane, struct nf_block_descriptor *descriptor);
    /* Fills in the payload, which is the same each time. */
    void (*pack)(const struct nf_lane *lane, const struct nf_block *block,
                 struct nf_packet_buffer *packet);
    /* Stores a result. Returns false if it does not fit the block. */
    bool (*unpack)(const struct nf_lane *lane, const struct nf_block *block,
                   const struct nf_packet *result);
    /* Returns where unpack() left the `length` bytes of a block's result unchanged, or NULL if it
     * did not. A format that never does so leaves this NULL. */
    const void *(*find_result)(const struct nf_block *block, uint32_t length);
    /* A block may take several slots. They are sent together, and some may stay empty. */
    bool multi_slot;
    /* With `multi_slot`: drops what has arrived of a block's result, which is not complete. */
    void (*discard_partial)(const struct nf_block *block);
};

extern const struct nf_payload_format nf_format_plain;
extern const struct nf_payload_format nf_format_coded;
extern const struct nf_payload_format nf_format_quantized;
extern const struct nf_payload_format nf_format_sparse;
extern const struct nf_payload_format nf_format_subtrees;
extern const struct nf_payload_format nf_format_filler;

/* Returns the workspace use of dense blocks whose elements travel as `type`. */
static inline enum nf_workspace_use nf_dense_workspace_use(const struct nf_operation *operation,
                                                           unsigned type)
{
    bool widens = nf_type_is_half(type) && operation->op < NF_OP_COUNT;

    if (operation->ordered)
        return widens ? NF_TWO_FROM_POOL : NF_ONE_FROM_POOL;
    return widens ? NF_BY_SLOT : NF_NO_WORKSPACE;
}

#endif
