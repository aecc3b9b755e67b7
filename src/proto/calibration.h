/* Share calibration: finds the lanes' shares for a job that has no topology, by timing slices of
 * its operations. calibration_run.h runs the slices.
 *
 * It times the aggregators alone, and then the ranks' own trees alone. The second rate shows what a
 * host's link carries, and so how much of it the aggregators leave idle. If that is worth using, it
 * times the mix that fills the link, and keeps the fastest of the three.
 *
 * Other traffic may have slowed a phase. So brief spot checks follow, at doubling intervals, and
 * the calibration starts again if a phase has become much faster.
 *
 * Every rank feeds it the same numbers, and it uses only integers, so all get the same shares. */
#ifndef NF_PROTO_CALIBRATION_H
#define NF_PROTO_CALIBRATION_H

#include "proto/operation.h"

enum nf_calibration_phase {
    NF_AGGREGATORS_ALONE,
    NF_RANKS_ALONE,
    NF_MIX,
    NF_SETTLED
};

/* A slice of one small operation is so brief that it times the scheduler and the links' bursts. */
enum nf_slicing {
    NF_PARTS,      /* Each slice is a part of one operation. */
    NF_SERIES,     /* A slice may be a series of small operations that overlap. */
    NF_PARTS_ONLY, /* Other collectives come between them, and would count in a series' time. */
};

struct nf_spot_check {
    bool active;             /* The current phase is a spot check, and changes no rate. */
    enum nf_slicing slicing; /* The slicing that the rates were measured with. */
    uint64_t interval;       /* Seconds of operations between the last check and the next. */
    uint64_t bytes_left;     /* Bytes that may still pass before the next. */
};

struct nf_calibration {
    struct nf_plan *plan;
    struct nf_plan_set *set;        /* The set whose shares it changes, or NULL. */
    struct nf_plan_set *forwarding; /* The ranks' set, if that can forward a broadcast, or NULL. */
    uint32_t machines;
    uint32_t roots[NF_LANES_MAX];
    bool several; /* There is more than one aggregator. */

    enum nf_calibration_phase phase;
    enum nf_slicing slicing;
    uint32_t slices;     /* How many slices have been timed in this phase. */
    uint64_t slice;      /* Bytes wanted in the next slice. */
    uint64_t slice_max;  /* The largest slice with which all phases fit in the operation. */
    uint64_t last_bytes; /* The size and the time of the previous slice. */
    nf_time last_time;
    uint32_t straggler;         /* The aggregator that was far behind in that slice, or 0. */
    uint64_t rates[NF_SETTLED]; /* Each phase's rate, in bytes a second. */
    uint64_t
        slopes[NF_SETTLED]; /* The same without the time that a slice takes to start and end. */
    uint64_t parts[NF_LANES_MAX]; /* How the aggregators' share is divided among their lanes. */
    bool rechecked;               /* The aggregators have been timed a second time. */
    bool unsure;                  /* Some slices were very brief. */

    enum nf_collective collective; /* The collective that is being measured, or was. */
    uint64_t limiting_slice_max;   /* The largest `slice_max` that cut a slice short, or 0. */
    uint64_t valid_bytes;          /* Bytes that may still pass before it calibrates again. */
    struct nf_spot_check spot_check;
};

void nf_calibration_init(struct nf_calibration *calibration, struct nf_plan *plan);

/* Returns whether to time this operation. It must be called for every operation, in order. */
bool nf_calibration_wants(struct nf_calibration *calibration, const struct nf_operation *operation);

/* Sets the plan's shares for the current phase. No lane may be in an operation. */
void nf_calibration_apply(struct nf_calibration *calibration);

/* Takes each lane's time for a slice, and applies the shares that follow. `overlaps` says that some
 * rank had started a further operation by the slice's end. */
void nf_calibration_record(struct nf_calibration *calibration, uint64_t bytes, const nf_time *times,
                           bool overlaps);

#endif
