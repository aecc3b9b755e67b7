/* An inner node of one lane, in an aggregator or in a rank.
 *
 * A node is passive: a packet goes in, and packets come out. It has no timer, and allocates
 * nothing after it is made. */
#ifndef NF_PROTO_NODE_H
#define NF_PROTO_NODE_H

#include "proto/counters.h"
#include "proto/sink.h"
#include "reduce/catalog.h"

#define NF_JOB_MEMORY_DEFAULT (8U << 20) /* for one job's nodes at an aggregator */
#define NF_POOL_MIN 2                    /* workspaces: enough for one block of any type */
#define NF_POOL_MAX UINT16_MAX

struct nf_node_config {
    uint64_t token;
    uint16_t epoch;
    uint8_t lane;
    uint8_t flow;
    uint32_t host;     /* the number in the plan of the host that runs it */
    uint32_t level;    /* among that host's nodes in this lane */
    uint32_t children; /* 1 to NF_CHILDREN_MAX */
    uint32_t window;   /* the grant W, in blocks: a power of two */
    uint32_t block;    /* the most payload in a packet, in bytes */
    uint32_t pool;     /* the least number of workspaces for ordered blocks */
    uint32_t first_sequence;
    bool root;
    /* It is the root's only child, and finishes the fold itself. A 16-bit average is then rounded
     * as often as where this node is the root. */
    bool finishes;
    uint16_t child;                   /* below the root: the `child` of its headers */
    struct nf_route parent;           /* below the root */
    const struct nf_catalog *catalog; /* the job's, or NULL; the node keeps it */
    /* NULL, or where the node is to lie, on a cache line's edge, for another engine to work on too.
     * That may reuse a slot at any time, so none of its packets is zero-copy. */
    void *shared;
};

struct nf_node;

/* The bytes that a node takes, whatever passes through it. */
size_t nf_node_memory(const struct nf_node_config *config);

/* An ordered block takes a workspace from the node's pool while it is being folded, and a block of
 * 16-bit floats takes two. Each may hold a buffer for every pair of children. This is how many the
 * node has: what the configuration asks for, or more if that takes no more memory. */
uint32_t nf_node_pool(const struct nf_node_config *config);

/* Returns NULL without memory. The node keeps both pointers. */
struct nf_node *nf_node_create(const struct nf_node_config *config, struct nf_sink *sink,
                               struct nf_counters *counters);
void nf_node_destroy(struct nf_node *node);

/* Takes a packet that has this node's token and lane. */
enum nf_verdict nf_node_receive(struct nf_node *node, const struct nf_packet *packet,
                                const struct nf_route *from);

#endif
