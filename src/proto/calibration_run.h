/* Runs an operation in slices, and times them for proto/calibration.h. The slices are the caller's
 * own data, so calibration sends nothing twice.
 *
 * The first stage is empty. It finds a mismatch, and starts all ranks together. After each slice, a
 * small allreduce gives every rank the same times.
 *
 * Where small operations run back to back, a slice may be a series of whole ones. They overlap as
 * usual, and only the last runs in stages.
 *
 * The trials of proto/duplex.h run in the same way, with filler in place of slices. The operation
 * then follows as an ordinary one, so that later ones can overlap with it. */
#ifndef NF_PROTO_CALIBRATION_RUN_H
#define NF_PROTO_CALIBRATION_RUN_H

#include "proto/calibration.h"
#include "proto/duplex.h"

/* What a rank tells the others after a slice. They all get the maximum of each field. */
struct nf_timing_report {
    uint64_t overlaps;          /* 1 if a further operation has been started, or 0. */
    nf_time longest_complement; /* The longest of `times`, inverted so that the least one wins. */
    nf_time times[NF_LANES_MAX];
};

struct nf_calibration_run {
    struct nf_calibration calibration;
    struct nf_duplex duplex;
    bool is_trial;                  /* The stages are those of a trial for `duplex`. */
    struct nf_operation *operation; /* The operation that is running in stages, or NULL. */
    struct nf_operation whole;      /* That operation as the caller started it. */
    enum {
        NF_RUN_OPENING,
        NF_RUN_TIMING,
        NF_RUN_REPORTING,
        NF_RUN_FINISHING
    } stage;
    uint64_t done;   /* Elements up to the end of the current slice. */
    uint64_t slice;  /* Elements in the current slice. */
    uint64_t series; /* Bytes in the current series of whole operations, or 0. */
    nf_time started_at;
    struct nf_timing_report report;
};

struct nf_lane_times {
    nf_time finished; /* When the lane had its last result. */
    nf_time busy;     /* How long it has had blocks in flight since the stage before ended. */
};

void nf_calibration_run_init(struct nf_calibration_run *run, struct nf_plan *plan);

/* Takes every prepared operation, in order. It may move the operation to a duplex set, or turn it
 * into its first stage. */
void nf_calibration_run_consider(struct nf_calibration_run *run, struct nf_operation *operation,
                                 uint32_t rank);

/* Starts the next stage, given each lane's times for the last. Returns false once the operation is
 * complete, and has its own arguments again. After a trial it returns true, and the operation is no
 * longer staged. */
bool nf_calibration_run_advance(struct nf_calibration_run *run, const struct nf_lane_times *times,
                                uint32_t rank, nf_time now);

/* Restores the operation's own arguments. */
void nf_calibration_run_end(struct nf_calibration_run *run, uint32_t rank);

#endif
