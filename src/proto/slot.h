/* A node's private state. node.c makes it, and answers probes and the parent. node_fold.c folds
 * dense blocks, node_sparse.c sparse ones, and node_send.c sends what a slot holds. rules.h
 * decides. */
#ifndef NF_PROTO_SLOT_H
#define NF_PROTO_SLOT_H

#include "proto/bundle.h"
#include "proto/node.h"
#include "reduce/pairwise.h"

enum nf_slot_state {
    NF_FOLDING,  /* The slot waits for children. */
    NF_SENT_UP,  /* It holds the partial result, and waits for the parent. */
    NF_FINISHED, /* It holds the result. */
};

struct nf_slot {
    uint64_t seen;    /* A bit for each child that has contributed. */
    uint64_t wanting; /* A bit for each child that wants the result's payload. */
    uint64_t giving;  /* A bit for each child whose contribution had a payload. */
    uint32_t sequence;
    uint32_t stamp;         /* When finished: the node's stamp when the result was sent. */
    uint32_t attempt;       /* When sent up: the attempt of the last probe that was passed up. */
    uint32_t repaired;      /* When sent up: `attempt` at the last retransmission. */
    uint32_t weight;        /* How many ranks have been folded so far. */
    uint16_t length;        /* The payload's size in bytes. */
    uint16_t workspaces[2]; /* The workspaces from the pool that an ordered fold is using. */
    uint8_t workspace_count;
    uint8_t state;
    uint8_t first_child;
    /* When sent up: probes passed up since the parent's last plain "pending". */
    uint8_t unanswered : 4;
    /* When sent up: for how many more probes the last report of loss counts as recent. */
    uint8_t loss_ttl : 4;
    /* For a sparse block: how many slots it takes. `fragment` is this slot's index among them. */
    uint8_t slots;
    uint8_t fragment;
};

struct nf_child {
    struct nf_route route; /* The route on which the child's last contribution came. */
    uint32_t batch;
};

/* Bundles the results for a set of children. */
struct nf_downlink {
    struct nf_sink sink; /* It sends a datagram to each of them. */
    struct nf_node *node;
    uint64_t children;
    struct nf_bundler bundler;
};

/* One for the children that want a result's payload, and one for the others. */
#define NF_DOWNLINKS 2

struct nf_node {
    struct nf_node_config config;
    struct nf_sink *sink;
    struct nf_counters *counters;
    const struct nf_kernels *kernels;
    uint64_t everyone;     /* The bitmap of a slot to which all children have contributed. */
    uint64_t heard;        /* A bit for each child that has a route. */
    uint64_t remote;       /* A bit for each child on another host. */
    uint32_t stamp;        /* How many results the node has made. */
    uint32_t parent_stamp; /* The newest stamp that has come from the parent. */
    /* 2W slots. A child that sends s + 2W holds result s + W, so every child sent s + W, so every
     * child holds result s: its slot is free. */
    struct nf_slot *slots;
    /* Each slot's header and payload, end to end, so that a run of results is one buffer. */
    char *packets;
    /* For totals that are not in the packet's form. Ordered blocks use it as a pool. Others have a
     * part for each of W slots, which is enough: s + W cannot arrive while s is being folded. Ranks
     * never have both kinds unfinished at once. */
    char *workspace;
    /* The pool. Each of its workspaces is a row of `held`, with a place for each pair of children,
     * and so the right to that many of the buffers. */
    struct nf_buffers buffers;
    uint32_t *held;
    uint32_t *free_workspaces; /* A stack of the unused workspaces. */
    uint32_t free_count;
    bool is_twin;    /* It is one of two roots, and keeps mirrored results on its machine. */
    bool compresses; /* The latest result had NF_COMPRESS. */
    struct nf_bundler bundler; /* For packets to one neighbour. */
    struct nf_downlink downlinks[NF_DOWNLINKS];
    struct nf_child children[NF_CHILDREN_MAX];
};

static inline struct nf_slot *nf_slot_of(const struct nf_node *node, uint32_t sequence)
{
    return &node->slots[sequence & (2 * node->config.window - 1)];
}

/* Whether the slot serves that sequence, or is free to. */
static inline bool nf_slot_serves(const struct nf_node *node, const struct nf_slot *slot,
                                  uint32_t sequence)
{
    return sequence == slot->sequence ||
           (slot->state == NF_FINISHED && sequence == slot->sequence + 2 * node->config.window);
}

/* The slot's stored packet. The payload follows the header. */
static inline struct nf_header *nf_slot_packet(const struct nf_node *node,
                                               const struct nf_slot *slot)
{
    size_t index = (size_t)(slot - node->slots);

    return (void *)(node->packets + index * (NF_HEADER_SIZE + node->config.block));
}

/* The two blocks of workspace of a slot that is not folded in order. */
static inline void *nf_node_workspace(const struct nf_node *node, uint32_t sequence)
{
    return node->workspace +
           (size_t)(sequence & (node->config.window - 1)) * 2 * node->config.block;
}

static inline void nf_node_note_child(struct nf_node *node, const struct nf_header *contribution,
                                      const struct nf_route *from)
{
    uint64_t bit = UINT64_C(1) << contribution->child;

    node->heard |= bit;
    node->remote = nf_route_crosses_network(from) ? node->remote | bit : node->remote & ~bit;
    node->children[contribution->child].route = *from;
    node->children[contribution->child].batch = contribution->batch;
}

/* These two take a contribution for a slot that serves its sequence. */
enum nf_verdict nf_node_fold(struct nf_node *node, struct nf_slot *slot,
                             const struct nf_packet *packet, const struct nf_route *from);
enum nf_verdict nf_node_fold_fragment(struct nf_node *node, struct nf_slot *slot,
                                      const struct nf_packet *packet, const struct nf_route *from);

/* `memory` has a block for each bundler. */
void nf_node_open_bundlers(struct nf_node *node, char *memory);

/* Passes on a slot that is fully folded: down from the root, and otherwise up. */
void nf_slot_complete(struct nf_node *node, struct nf_slot *slot);

/* Stores the parent's result, and passes it on. */
void nf_slot_finish(struct nf_node *node, struct nf_slot *slot, const struct nf_packet *result);

void nf_slot_retransmit_result(struct nf_node *node, const struct nf_slot *slot, uint32_t child,
                               const struct nf_route *route);
void nf_slot_retransmit_partial(struct nf_node *node, const struct nf_slot *slot);
void nf_slot_probe(struct nf_node *node, const struct nf_slot *slot);
void nf_node_send_header(struct nf_node *node, const struct nf_route *route,
                         const struct nf_header *header);

#endif
