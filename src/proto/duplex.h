/* Runs allgathers beside reduce-scatters. Through an aggregator, one mostly receives and the other
 * mostly sends, so together they fill both directions of a link.
 *
 * A duplex plan has each aggregator's trees twice: once for the allgathers, and once for the
 * reduce-scatters. Every lane still takes its operations in order, and which lanes an operation
 * takes follows from the calls before it and from times that the ranks have shared. So the ranks
 * agree on every block's place, whichever operations happen to be in flight at each.
 *
 * The ranks' own trees are quicker than an aggregator that cannot fill the links. A trial finds
 * out, by timing filler on both. calibration_run.h runs it. */
#ifndef NF_PROTO_DUPLEX_H
#define NF_PROTO_DUPLEX_H

#include "proto/operation.h"

/* With fewer machines, the ranks' own trees carry both operations in no more time. */
#define NF_DUPLEX_MACHINES_MIN 4

/* ---- Whether a job wants a duplex plan ---- */

/* The numbers of a rank's latest large allgather and reduce-scatter, or 0. */
struct nf_overlap_detector {
    uint64_t allgather;
    uint64_t reduce_scatter;
};

/* Takes each operation as it starts, when `ended` of those before it have ended. Returns whether
 * it makes a large allgather and a large reduce-scatter that are in flight together. */
bool nf_overlap_detect(struct nf_overlap_detector *detector, const struct nf_operation *operation,
                       uint64_t number, uint64_t ended);

/* ---- Which operations take the duplex sets ---- */

enum nf_trial_side {
    NF_THROUGH_AGGREGATORS, /* An allreduce, which loads them as both operations together do. */
    NF_AMONG_RANKS,         /* A reduce-scatter. */
    NF_TRIAL_SIDES
};

struct nf_duplex_trial {
    enum nf_trial_side side; /* The one to time next. */
    uint64_t size;           /* The bytes of filler to time. */
    uint64_t size_max;
    uint32_t rounds;              /* How often both sides have been timed with that size. */
    nf_time best[NF_TRIAL_SIDES]; /* The least of those times. */
};

struct nf_duplex {
    const struct nf_plan *plan;
    bool has_sets;       /* The plan is a duplex one. */
    bool has_choice;     /* It also has trees of ranks. */
    bool is_on;          /* The aggregators fill the links, or there is no choice. */
    bool follows_gather; /* The latest large operation was an allgather. */
    uint64_t bytes_left; /* Bytes that may still pass before the next trial. */
    uint64_t backoff;    /* Seconds of operations after the next trial, if the aggregators lose. */
    struct nf_duplex_trial trial;
};

void nf_duplex_init(struct nf_duplex *duplex, const struct nf_plan *plan);

/* Returns whether a trial must come before this prepared operation, and if so begins one. */
bool nf_duplex_begin_trial(struct nf_duplex *duplex, const struct nf_operation *operation);

/* Takes the time of the trial's current side, which all ranks must have alike. Returns whether the
 * trial goes on. */
bool nf_duplex_record(struct nf_duplex *duplex, nf_time time);

/* Moves a prepared operation to a duplex set, if it belongs there. It must be called for every
 * operation, in order, and after any trial that comes before it. */
void nf_duplex_place(struct nf_duplex *duplex, struct nf_operation *operation);

#endif
