/* An inner node of one lane, in an aggregator or in a rank.
 *
 * A node is passive: a packet goes in, and packets come out. It has no timer, and allocates
 * nothing after it is made. */
#ifndef NF_PROTO_NODE_H
#define NF_PROTO_NODE_H

#include "proto/counters.h"
#include "proto/sink.h"
#include "reduce/catalog.h"

#define NF_JOB_MEMORY_DEFAULT (8U << 20) /* An aggregator's memory for one job's nodes. */
#define NF_LOAN_MAX (56U << 20)          /* What it may lend a job on a long path beyond that. */
#define NF_POOL_MIN 2                    /* This many workspaces hold one block of any type. */
#define NF_POOL_MAX UINT16_MAX

struct nf_node_config {
    uint64_t token;
    uint16_t epoch;
    uint8_t lane;
    uint8_t flow;
    uint32_t participant; /* The plan's number for the participant that runs the node. */
    uint32_t level;       /* The node's level among that participant's nodes in this lane. */
    uint32_t children;    /* From 1 to NF_CHILDREN_MAX. */
    uint32_t window;      /* The grant W, in blocks. It is a power of two. */
    uint32_t block;       /* The largest payload of a packet, in bytes. */
    uint32_t pool;        /* The least number of workspaces for ordered blocks. */
    uint32_t first_sequence;
    uint32_t datagram_max; /* Unless it is 0, as for nf_node_limit_datagrams(). */
    bool root;
    /* The node is the root's only child, and finishes the fold itself. A 16-bit average is then
     * rounded as often as if this node were the root. */
    bool finishes;
    /* Packets are not authenticated, so each child must keep the address of its first one. */
    bool pins;
    uint8_t path_faults;    /* The job's, for a driver. The node itself reads neither of these. */
    uint8_t traffic_class;  /* For the packets that the XDP engine sends. */
    uint16_t child;         /* The `child` of the headers that it sends up. A root ignores it. */
    struct nf_route parent; /* The route to its parent. A root ignores it. */
    /* The job's plugin operators, or NULL. It must outlive the node. */
    const struct nf_catalog *catalog;
    /* NULL, or memory for the node that the XDP engine also works on, aligned to a cache line. */
    void *shared;
};

struct nf_node;

/* Returns the node's size in bytes, which does not depend on its traffic. */
size_t nf_node_memory(const struct nf_node_config *config);

/* An ordered block takes a workspace from the node's pool while it is being folded, and a block of
 * 16-bit floats or a quantized one takes two. Each may hold a buffer for every pair of children.
 * This is how many the node has: what the configuration asks for, or more if that takes no more
 * memory. */
uint32_t nf_node_pool(const struct nf_node_config *config);

/* Returns NULL without memory. The sink and the counters must outlive the node. */
struct nf_node *nf_node_create(const struct nf_node_config *config, struct nf_sink *sink,
                               struct nf_counters *counters);
void nf_node_destroy(struct nf_node *node);

/* Takes a packet that has this node's token and lane, and is no bundle. */
enum nf_verdict nf_node_receive(struct nf_node *node, const struct nf_packet *packet,
                                const struct nf_route *from);

/* Sends the bundles that are not full. A driver calls this when it has no more packets at hand. */
void nf_node_flush(struct nf_node *node);

/* Makes a root one of two, as proto/mirror.h describes. */
void nf_node_make_twin(struct nf_node *node);

/* Frees the slot of a block that the other root has finished. */
void nf_node_pass_over(struct nf_node *node, uint32_t sequence);

/* From now on, the node's datagrams have at most `size` bytes of payload. */
void nf_node_limit_datagrams(struct nf_node *node, uint32_t size);

#endif
