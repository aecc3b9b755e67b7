/* A sparse allreduce, as a series of stages that each run as an operation.
 *
 * Surveys agree on the blocks, and then the pairs travel. Nodes fold single 32- and 64-bit values
 * with their indices. For anything else they fold the indices alone, and the rows that those name
 * follow as one dense vector: so wide rows pay for one index, and NETFOLD_REPRODUCIBLE and
 * NETFOLD_WIRE hold. */
#ifndef NF_PROTO_SPARSE_H
#define NF_PROTO_SPARSE_H

#include "proto/pieces.h"

enum nf_stage {
    NF_STAGE_SURVEY,
    NF_STAGE_FIND_FAULT, /* Finds the lowest rank that has an index out of range. */
    NF_STAGE_PAIRS,
    NF_STAGE_ROWS,
};

/* The caller fills in the first four fields, zeroes the rest, and keeps it in place. */
struct nf_sparse {
    struct nf_rows rows;
    uint64_t length;
    netfold_op op;
    netfold_sparse *result;

    enum nf_stage stage;
    struct nf_pieces pieces;
    /* The survey's vector: how many ranks have a bad index, and then each piece's rows. */
    uint64_t *tally;
    struct nf_fault {
        int64_t rank;
        uint64_t index;
    } fault;
    /* Results may come in any order. Each waits in its block's part of the output until all earlier
     * ones have come, and is then moved up. */
    /* For each slot: its number of rows plus 1, or 0 if it has not arrived. */
    uint32_t *arrived;
    uint8_t *forms; /* For each block: its result's form plus 1, or 0 if that is unknown. */
    /* The block that holds `next_slot`, which is the first missing slot. */
    uint64_t next_piece;
    uint64_t next_slot;
    uint64_t found;        /* The rows before `next_slot`. */
    uint64_t found_before; /* The rows before `next_piece`. */
    /* NETFOLD_ERR_SYSTEM arises on this rank alone, and fails the job. */
    struct nf_error error;
};

/* Makes `operation` the first stage, and lays it out. It reads nothing that changes from plan to
 * plan, and may take as long as sorting the rows. Returns false without memory. Call
 * nf_sparse_release() even then. */
bool nf_sparse_begin(struct nf_operation *operation, struct nf_sparse *sparse,
                     const struct nf_plan *plan, uint32_t rank);

/* After a stage has ended, makes `operation` the next stage and prepares it. Returns false if there
 * is none. */
bool nf_sparse_advance(struct nf_operation *operation, const struct nf_plan *plan, uint32_t rank);

void nf_sparse_release(struct nf_sparse *sparse);

#endif
