/* A plan: the trees that a job runs on, and how an operation is striped over them.
 *
 * Participants are numbered with the ranks first, then the aggregators. Every rank is in every
 * tree. A rank with children is an inner node as well, and its own data is one of that node's
 * children. It may run a chain of nodes, numbered by level from 0, in which each is a child of the
 * next. Only the last has a parent elsewhere. A node's children are in the order of the lowest rank
 * below each.
 */
#ifndef NF_PROTO_PLAN_H
#define NF_PROTO_PLAN_H

#include "base/error.h"
#include "proto/node.h"
#include "reduce/codec.h"

#define NF_ROOT UINT32_MAX         /* The parent of the root. */
#define NF_ABSENT (UINT32_MAX - 1) /* The parent of an aggregator that is not in the tree. */
#define NF_SETS_MAX 7
/* From this round trip on, a path is long: it holds more blocks than a usual window does. */
#define NF_LONG_RTT (10 * NF_MILLISECOND)
/* With up to so many roots, any switch port has room for a few packets from every rank. */
#define NF_FEW_ROOTS 8
/* At most this many eighths of a grant are in flight. The rest lets new blocks flow while a loss is
 * being repaired. */
#define NF_EIGHTHS_IN_FLIGHT 3
#define NF_SHARDS_MAX NF_FLOWS_MAX /* Each of a rank's data threads needs a port. */
#define NF_LEAD_LANE 0             /* This lane carries the first block of every operation. */

enum nf_lane_kind {
    NF_USUAL,
    /* A tree of ranks beside the aggregators' trees. Calibration decides its share. */
    NF_EXTRA,
    /* A tree of ranks in rank order, for operators that the other trees cannot take. */
    NF_SPARE,
    NF_LANE_KINDS
};

struct nf_plan_lane {
    uint32_t *parents; /* Each participant's parent. Freeing this array frees `levels` too. */
    uint8_t *levels;   /* For each participant, the level of the parent's node that it sends to. */
    uint32_t turn;     /* Selects the ranks that fold within each machine. */
    uint32_t flow;     /* Distinguishes the lanes of one tree. Each flow has its own ports. */
    uint32_t window;   /* The grant W, in blocks. It is a power of two. */
    /* How many blocks from one child the socket buffers on the way can hold. */
    uint32_t credit;
    uint32_t pool; /* The least number of workspaces for ordered blocks at each of its nodes. */
    enum nf_lane_kind kind;
    bool stands_in; /* A failover has replaced its tree, which had an aggregator. */
    uint32_t shard; /* Which of each rank's data threads runs it. */
};

/* The lanes that some operations use, with their weights. */
struct nf_plan_set {
    /* An operation takes the first set of its kind whose limit holds it, or else the last. */
    uint64_t bytes_max;
    uint32_t excluded; /* A bit for each collective that does not use this set. */
    /* If its trees are the ranks' own and can forward a broadcast, the number of machines that run
     * their roots. Otherwise 0. */
    uint32_t forwarders;
    bool joins_two; /* Its trees are the ranks' own, between two machines. */
    bool spare;
    bool duplex; /* It has the aggregators' lanes for one direction. See proto/duplex.h. */
    /* No lane may get ahead of the others, so that links are shared as planned. */
    bool in_step;
    bool measured; /* The ranks calibrate the shares. See proto/calibration.h. */
    /* The rate that operations should reach, in bytes a second, or 0. With a rate, the lanes take
     * turns, with the smallest batches that can reach it. */
    uint64_t paced;
    uint16_t shares[NF_LANES_MAX];
};

struct nf_plan {
    uint64_t token;
    uint16_t epoch; /* Always odd. A lane on its stand-in tree uses the next number. */
    uint32_t ranks;
    uint32_t participants; /* The number of ranks and aggregators together. */
    /* Each rank's machine, numbered from 0 in the order of their first ranks. The plan borrows it.
     * With NULL, every rank has a machine of its own. */
    const uint32_t *machines;
    uint32_t block; /* Payload bytes in a full packet. */
    uint32_t first_sequence;
    /* The longest round trip of an edge, if that is at least NF_LONG_RTT. Otherwise 0. */
    nf_time long_rtt;
    struct nf_modes modes;
    bool is_clear;    /* Packets between hosts are not encrypted. */
    bool is_isolated; /* No edge may join ranks on different machines, so it has no spare trees. */
    uint32_t path_faults; /* Each enum nf_path_fault that some path of the job has shown. */
    /* The plugin operators, or NULL. The plan borrows the catalog. */
    const struct nf_catalog *catalog;
    uint64_t spare_operators; /* A bit for each plugin operator that takes the spare sets. */
    uint32_t revision;        /* A hash of the calibrated shares. It is part of each signature. */
    uint32_t threads;         /* The data threads of each rank. 0 stands for 1. */
    uint64_t further_lanes;   /* A bit for each lane that is not on the first of them. */
    uint64_t unshared_max;    /* An operation of no more bytes keeps off those lanes. */
    uint32_t lane_count;
    uint32_t set_count;
    struct nf_plan_lane lanes[NF_LANES_MAX];
    struct nf_plan_set sets[NF_SETS_MAX];
};

static inline uint32_t nf_plan_threads(const struct nf_plan *plan)
{
    return plan->threads > 0 ? plan->threads : 1;
}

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

/* Gives a lane new arrays, in which every participant is absent. Returns false without memory. */
bool nf_plan_empty_tree(const struct nf_plan *plan, struct nf_plan_lane *lane);

/* Adds a lane in which every participant is absent. Returns NULL without memory or room. */
struct nf_plan_lane *nf_plan_add_lane(struct nf_plan *plan);
void nf_plan_free(struct nf_plan *plan);

/* Whether the core can run the plan. */
bool nf_plan_check(const struct nf_plan *plan, struct nf_error *error);

/* Returns how many nodes a participant runs: 0 if the participant is a leaf or absent. */
uint32_t nf_plan_height(const struct nf_plan *plan, uint32_t lane, uint32_t participant);

/* Returns how many children all of a participant's nodes have together. */
uint32_t nf_plan_children(const struct nf_plan *plan, uint32_t lane, uint32_t participant);

/* Returns the `child` field of the headers that `child` sends to `parent`. If both are one rank,
 * that is the field for the rank's own data. */
uint16_t nf_plan_place(const struct nf_plan *plan, uint32_t lane, uint32_t parent, uint32_t child);

/* Whether the ranks below each participant are consecutive. It also returns false without memory.
 */
bool nf_plan_keeps_order(const struct nf_plan *plan, uint32_t lane);

/* Returns a rank whose data reaches a node through the given child, or NF_ABSENT. */
uint32_t nf_plan_rank_below(const struct nf_plan *plan, uint32_t lane, uint32_t participant,
                            uint32_t level, uint32_t child);

uint32_t nf_plan_root(const struct nf_plan *plan, uint32_t lane);
bool nf_plan_has_aggregator(const struct nf_plan *plan, uint32_t lane);

/* Returns a bit for each lane that a participant takes part in. */
uint64_t nf_plan_lanes_of(const struct nf_plan *plan, uint32_t participant);

/* Returns the lanes of every aggregator that serves one of `lanes`. */
uint64_t nf_plan_lanes_sharing_aggregators(const struct nf_plan *plan, uint64_t lanes);

/* Describes one of a participant's nodes, apart from the route to its parent. An aggregator has
 * only level 0. */
struct nf_node_config nf_plan_node(const struct nf_plan *plan, uint32_t lane, uint32_t participant,
                                   uint32_t level);

#endif
