/* Runs an operation in slices, and times them for proto/split.h. The data is the caller's, so
 * measuring sends nothing twice.
 *
 * The first stage is empty: it finds a mismatch, and starts all ranks together. After each slice, a
 * small allreduce gives every rank the same times. */
#ifndef NF_PROTO_TRIAL_H
#define NF_PROTO_TRIAL_H

#include "proto/split.h"

struct nf_trial {
    struct nf_split split;
    struct nf_operation *operation; /* NULL unless one is on trial */
    struct nf_operation whole;      /* as it was started */
    enum {
        NF_OPENING,
        NF_TIMING,
        NF_SHARING,
        NF_FINISHING
    } stage;
    uint64_t done;  /* elements, with the current slice */
    uint64_t slice; /* elements */
    nf_time started_at;
    nf_time times[NF_LANES_MAX];
};

/* If the split wants a prepared operation timed, this turns it into its first stage. */
void nf_trial_consider(struct nf_trial *trial, struct nf_operation *operation, uint32_t rank);

/* After a stage, given when each lane had its last result. Returns false once the operation is
 * complete, and as it was started. */
bool nf_trial_advance(struct nf_trial *trial, const nf_time *finished, uint32_t rank, nf_time now);

/* Gives the operation its arguments back. */
void nf_trial_end(struct nf_trial *trial, uint32_t rank);

#endif
