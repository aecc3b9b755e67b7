/* A rank's insides. rank.c runs its operations, and rank_change.c changes its trees. */
#ifndef NF_PROTO_RANK_PRIVATE_H
#define NF_PROTO_RANK_PRIVATE_H

#include "proto/calibration_run.h"
#include "proto/lane.h"
#include "proto/rank.h"
#include "proto/segment.h"

struct nf_rank {
    struct nf_sink loopback; /* keeps the packets that stay in this process */
    struct nf_sink *network;
    struct nf_plan plan; /* a copy, whose shares change as they are measured */
    uint64_t stand_ins;  /* the lanes whose trees are the rank's own, and not the first plan's */
    struct nf_calibration_run calibration_run;
    uint32_t rank;
    nf_time timeout;
    nf_time now; /* for the packets that stay in this process */
    struct nf_congestion congestion;
    struct nf_counters counters;
    struct nf_operation *oldest; /* the running operations */
    struct nf_operation *newest;
    uint64_t calls;
    uint64_t started; /* operations */
    uint64_t last;    /* the last of them that may send */
    struct nf_error error;
    uint32_t silent_host;
    uint64_t silent_lanes;
    /* The ordinal of the first operation whose bits depend on where the edges are, or 0. It and all
     * after it wait for a new plan while `binary_lanes` is not 0. */
    uint64_t first_rounded;
    uint64_t binary_lanes;         /* that have a binary stand-in, or are fenced and may get one */
    struct nf_segmenter segmenter; /* Its size is 0 until nf_rank_segment() is called. */
    struct nf_reassembly *reassembly; /* NULL until a segment arrives. */
    struct nf_uplink uplinks[NF_LANES_MAX];
    struct nf_chain {
        uint32_t height; /* 0 where the rank is a leaf */
        struct nf_node *nodes[NF_LEVELS_MAX];
    } chains[NF_LANES_MAX];
    struct nf_lane lanes[];
};

/* Sets a lane on the tree and the uplink that the rank has for it. False without memory. */
bool nf_rank_attach(struct nf_rank *rank, uint32_t index, uint16_t epoch);

/* Queues an operation that has its numbers, or fails it if the rank has failed. */
void nf_rank_queue(struct nf_rank *rank, struct nf_operation *operation);

#endif
