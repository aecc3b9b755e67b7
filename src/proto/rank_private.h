/* A rank's private state. rank.c makes its lanes and nodes, and passes packets to them.
 * rank_queue.c starts and ends operations, rank_step.c lets the lanes send in turns, and
 * rank_reconfigure.c changes its trees. rank_shards.c shares operations with other threads. */
#ifndef NF_PROTO_RANK_PRIVATE_H
#define NF_PROTO_RANK_PRIVATE_H

#include "proto/calibration_run.h"
#include "proto/lane.h"
#include "proto/rank.h"

struct nf_rank {
    /* The sink of all lanes and nodes. It delivers packets within this process itself. */
    struct nf_sink loopback;
    struct nf_sink *network;
    struct nf_plan
        plan; /* A copy, which calibration and failover change. It owns the stand-ins' arrays. */
    bool has_replayed;
    struct nf_calibration_run calibration_run;
    uint32_t rank;
    nf_time timeout;
    nf_time now; /* The time of the current step or packet. */
    struct nf_congestion congestion;
    uint32_t next_lane; /* The lane whose turn it is to send. */
    struct nf_compression compression;
    struct nf_counters counters;
    struct nf_operation *oldest; /* The queue of running operations. */
    struct nf_operation *newest;
    uint64_t calls;
    uint64_t started; /* How many operations have been started. */
    uint64_t last;    /* The ordinal of the last operation that may send. */
    struct nf_error error;
    uint32_t silent_parent;
    uint64_t silent_lanes;
    /* The ordinal of the first operation whose bits depend on where the edges are, or 0. It and all
     * after it wait for a new plan while `binary_lanes` is not 0. */
    uint64_t first_rounded;
    /* A bit for each lane that has a binary stand-in, or is fenced and may get one. */
    uint64_t binary_lanes;
    uint32_t datagram_limit;          /* The largest payload of a datagram between ranks. */
    struct nf_reassembly *reassembly; /* NULL until a bundle arrives. */
    struct nf_direct *direct;         /* NULL if the job does not take the direct path. */
    struct nf_mirror *mirror; /* NULL unless the rank is a gateway of one of two machines. */
    uint64_t last_on_lanes;   /* The ordinal of the last operation that the direct path left. */

    struct nf_shard *shard; /* NULL if the plan has one thread. */
    uint64_t own_lanes;     /* A bit for each lane of this shard. The others stay idle. */
    /* In the first shard: the oldest operation whose parts have not all been handed out. */
    struct nf_operation *unshared;
    bool awaits_stage;      /* Those of its current stage have. */
    uint64_t handed_out;    /* The ordinal of the latest operation that had parts. */
    struct nf_parts *parts; /* The queue of those that are out. */
    struct nf_parts *newest_parts;
    nf_time part_taken_at; /* In a further shard: when the latest part came. */

    struct nf_uplink uplinks[NF_LANES_MAX];
    struct nf_chain {
        uint32_t height; /* How many nodes the rank runs in this lane: 0 if it is a leaf. */
        struct nf_node *nodes[NF_LEVELS_MAX];
    } chains[NF_LANES_MAX];
    struct nf_lane lanes[];
};

static inline bool nf_rank_runs(const struct nf_rank *rank, uint32_t lane)
{
    return rank->own_lanes >> lane & 1;
}

/* Whether it is a shard other than the first, whose queue holds parts. */
static inline bool nf_rank_is_further(const struct nf_rank *rank)
{
    return rank->shard && rank->shard->index > 0;
}

/* Whether it is the first of several shards. */
static inline bool nf_rank_has_further(const struct nf_rank *rank)
{
    return rank->shard && rank->shard->index == 0;
}

/* Within this process, a route's port names one step of a lane's chain: 0 is the lane itself, and
 * the node at each level comes next. */
static inline struct nf_route nf_loopback_route(uint32_t step)
{
    return (struct nf_route){.remote.port = (uint16_t)step, .transport = NF_TRANSPORT_LOOPBACK};
}

/* Gives a parent's packet to that step of its lane's chain. */
enum nf_verdict nf_rank_pass_down(struct nf_rank *rank, const struct nf_packet *packet,
                                  uint32_t step, const struct nf_route *from);

/* Attaches a lane to the tree and the uplink that the rank has for it. Returns false without
 * memory. */
bool nf_rank_attach(struct nf_rank *rank, uint32_t index, uint16_t epoch);

/* Queues an operation that has its numbers, or fails it if the rank has failed. */
void nf_rank_queue(struct nf_rank *rank, struct nf_operation *operation);

/* Ends the operations that have all their results. Returns whether that gave the lanes more to
 * send. */
bool nf_rank_end_finished(struct nf_rank *rank);

/* ---- Shards ---- */

/* At the start of a step: takes what the other shards have left for this one. */
void nf_shard_catch_up(struct nf_rank *rank);

/* In a further shard: gives back the parts that have all their results. */
void nf_shard_end_parts(struct nf_rank *rank);

/* In the first shard: hands out parts of the operations up to the ordinal `last`. */
void nf_shard_hand_out(struct nf_rank *rank, uint64_t last);

/* Fails the further shards as the first has failed. Afterwards none touches a caller's buffer. */
void nf_shard_recall(struct nf_rank *rank);

/* Fills in the times of the further shards' lanes, for the stage that has ended. */
void nf_shard_take_times(struct nf_rank *rank, struct nf_lane_times *times);

/* The further shards must have stopped. */
void nf_shard_free_parts(struct nf_rank *rank);

#endif
