/* A plan: the trees that a job runs on, and how an operation is striped over them.
 *
 * Hosts are numbered with the ranks first, then the aggregators. Every rank is in every tree.
 * A rank with children is an inner node as well, and its own data is one of that node's children.
 * It may run a chain of nodes, numbered by level from 0, in which each is a child of the next. Only
 * the last has a parent elsewhere. A node's children are in the order of the lowest rank below
 * each.
 */
#ifndef NF_PROTO_PLAN_H
#define NF_PROTO_PLAN_H

#include "base/error.h"
#include "proto/node.h"
#include "reduce/codec.h"

#define NF_ROOT UINT32_MAX         /* the root's parent */
#define NF_ABSENT (UINT32_MAX - 1) /* the parent of an aggregator outside the tree */
#define NF_SETS_MAX 6
#define NF_LEAD_LANE 0 /* carries the first block of every operation */

enum nf_lane_kind {
    NF_USUAL,
    NF_EXTRA, /* a tree of ranks beside the aggregators', with the share that measuring gives it */
    NF_SPARE, /* a tree of ranks in their order, for the operators that the others cannot take */
    NF_LANE_KINDS
};

struct nf_plan_lane {
    uint32_t *parents; /* of each host; for free(), which frees `levels` too */
    uint8_t *levels;   /* for each host: which of its parent's nodes it sends to */
    uint32_t turn;     /* picks the ranks that fold within each machine */
    uint32_t flow;     /* tells apart the lanes of one tree: each has its own ports */
    uint32_t window;   /* the grant W, in blocks: a power of two */
    uint32_t credit;   /* blocks in flight from one child that the sockets on the way can hold */
    uint32_t pool;     /* the workspaces for ordered blocks that each of its nodes has, at least */
    enum nf_lane_kind kind;
};

/* The lanes that some operations use, with their weights. */
struct nf_plan_set {
    uint64_t
        bytes_max;     /* an operation picks the first set of its kind that holds it, or the last */
    uint32_t excluded; /* a bit for each collective that passes it over */
    /* If its trees are the ranks' own and can forward a broadcast, the machines that run their
     * roots. Otherwise 0. */
    uint32_t forwarders;
    bool spare;
    bool in_step;  /* no lane gets ahead of the others, so that links are shared as planned */
    bool measured; /* the ranks change the shares: see proto/calibration.h */
    /* If not 0, the bytes a second that operations should reach. The lanes then take turns, with
     * batches as small as that rate can afford. */
    uint64_t paced;
    uint16_t shares[NF_LANES_MAX];
};

struct nf_plan {
    uint64_t token;
    uint16_t epoch; /* odd. A lane on its stand-in tree has the next */
    uint32_t ranks;
    uint32_t hosts; /* ranks and aggregators */
    /* Each rank's machine, numbered from 0 in the order of their first ranks. The plan borrows it.
     * With NULL, every rank has a machine of its own. */
    const uint32_t *machines;
    uint32_t block; /* payload bytes in a full packet */
    uint32_t first_sequence;
    struct nf_modes modes;
    const struct nf_catalog *catalog; /* borrowed; NULL is an empty one */
    uint64_t spare_operators;         /* a bit for each of its entries that takes the spare sets */
    uint32_t revision; /* a hash of the measured shares, for the operations' signatures */
    uint32_t lane_count;
    uint32_t set_count;
    struct nf_plan_lane lanes[NF_LANES_MAX];
    struct nf_plan_set sets[NF_SETS_MAX];
};

static inline uint32_t nf_plan_machine(const struct nf_plan *plan, uint32_t rank)
{
    return plan->machines ? plan->machines[rank] : rank;
}

/* Whether both are ranks on one machine, so that an edge between them is shared memory. */
static inline bool nf_plan_is_local(const struct nf_plan *plan, uint32_t a, uint32_t b)
{
    return a < plan->ranks && b < plan->ranks &&
           nf_plan_machine(plan, a) == nf_plan_machine(plan, b);
}

uint32_t nf_plan_machine_count(const struct nf_plan *plan);

/* Gives a lane new arrays, in which every host is absent. False without memory. */
bool nf_plan_empty_tree(const struct nf_plan *plan, struct nf_plan_lane *lane);

/* Adds a lane in which every host is absent. Returns NULL without memory or room. */
struct nf_plan_lane *nf_plan_add_lane(struct nf_plan *plan);
void nf_plan_free(struct nf_plan *plan);

/* Whether the core can run the plan. */
bool nf_plan_check(const struct nf_plan *plan, struct nf_error *error);

/* The nodes that a host runs. 0 if the host is a leaf or absent. */
uint32_t nf_plan_height(const struct nf_plan *plan, uint32_t lane, uint32_t host);

/* The children of those nodes together. */
uint32_t nf_plan_children(const struct nf_plan *plan, uint32_t lane, uint32_t host);

/* The `child` of the headers that `child` sends to `parent`. Where they are the same, that of the
 * rank's own data. */
uint16_t nf_plan_place(const struct nf_plan *plan, uint32_t lane, uint32_t parent, uint32_t child);

/* Whether the ranks below each host are consecutive. False without memory too. */
bool nf_plan_keeps_order(const struct nf_plan *plan, uint32_t lane);

/* A rank whose data reaches a node through the given child, or NF_ABSENT. */
uint32_t nf_plan_rank_below(const struct nf_plan *plan, uint32_t lane, uint32_t host,
                            uint32_t level, uint32_t child);

uint32_t nf_plan_root(const struct nf_plan *plan, uint32_t lane);
bool nf_plan_has_aggregator(const struct nf_plan *plan, uint32_t lane);

/* The lanes that a host takes part in, as bits. */
uint64_t nf_plan_lanes_of(const struct nf_plan *plan, uint32_t host);

/* Those lanes, and all that share an aggregator with one of them. */
uint64_t nf_plan_kin(const struct nf_plan *plan, uint64_t lanes);

/* Describes one of a host's nodes, apart from the route to its parent. An aggregator has only
 * level 0. */
struct nf_node_config nf_plan_node(const struct nf_plan *plan, uint32_t lane, uint32_t host,
                                   uint32_t level);

#endif
