/* Finds the shares of a job that has no topology, from the times of slices of its operations.
 *
 * It times the aggregators alone, and then the ranks' own trees alone. The second rate shows what
 * a host's link carries, and so how much of it the aggregators leave idle. If that is worth having,
 * it times the mix that fills it, and keeps the fastest of the three.
 *
 * Every rank feeds it the same numbers, and it uses only integers: all come to the same shares. */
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

struct nf_calibration {
    struct nf_plan *plan;
    struct nf_plan_set *set;        /* NULL if the shares are fixed */
    struct nf_plan_set *forwarding; /* the ranks' trees beside it, if they can forward; or NULL */
    uint32_t machines;
    uint32_t roots[NF_LANES_MAX];
    bool several; /* aggregators */

    enum nf_calibration_phase phase;
    enum nf_slicing slicing;
    uint32_t slices;     /* timed in this phase */
    uint64_t slice;      /* the bytes wanted for the next */
    uint64_t slice_max;  /* so that all phases fit in the operation */
    uint64_t last_bytes; /* of the slice before */
    nf_time last_time;
    uint32_t straggler;           /* the aggregator that was far behind in it, or 0 */
    uint64_t rates[NF_SETTLED];   /* of a slice, in bytes a second */
    uint64_t slopes[NF_SETTLED];  /* the same without what each slice takes to start and end */
    uint64_t parts[NF_LANES_MAX]; /* of the aggregators' share */
    bool rechecked;               /* the aggregators have had a second turn */
    bool unsure;                  /* some slices were very brief */

    enum nf_collective collective; /* that is measured, or was */
    uint64_t limiting_slice_max;   /* the largest `slice_max` that cut a slice short, or 0 */
    uint64_t valid_bytes;          /* bytes that may still pass before it measures again */
};

void nf_calibration_init(struct nf_calibration *calibration, struct nf_plan *plan);

/* Whether to time this operation. Every operation comes by, in order. */
bool nf_calibration_wants(struct nf_calibration *calibration, const struct nf_operation *operation);

/* Sets the shares for the phase. No lane may be in an operation. */
void nf_calibration_apply(struct nf_calibration *calibration);

/* `times` has each lane's for a slice. `overlaps` says that some rank had started a further
 * operation by its end. */
void nf_calibration_record(struct nf_calibration *calibration, uint64_t bytes, const nf_time *times,
                           bool overlaps);

#endif
