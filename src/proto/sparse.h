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
    NF_STAGE_FIND_FAULT, /* finds the lowest rank with an index out of range */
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
    uint64_t *tally; /* the ranks with a bad index, then the rows in each piece */
    struct nf_fault {
        int64_t rank;
        uint64_t index;
    } fault;
    /* Results may come in any order. Each waits at the place that its block has room for, until all
     * before it are there. */
    uint32_t *arrived;   /* for each slot: 0, or 1 more than its rows */
    uint8_t *forms;      /* for each block: 0, or 1 more than its result's form */
    uint64_t next_piece; /* where the first slot that is missing lies */
    uint64_t next_slot;
    uint64_t found;        /* the rows before it */
    uint64_t found_before; /* and before its block */
    struct nf_error error; /* NETFOLD_ERR_SYSTEM is this rank's alone, and fails the job */
};

/* Makes `operation` the first stage, laid out. It reads nothing of the plan that changes, and may
 * take as long as sorting the rows. False without memory. Release the state even then. */
bool nf_sparse_begin(struct nf_operation *operation, struct nf_sparse *sparse,
                     const struct nf_plan *plan, uint32_t rank);

/* After a stage has ended, makes `operation` the next, prepared. False if there is none. */
bool nf_sparse_advance(struct nf_operation *operation, const struct nf_plan *plan, uint32_t rank);

void nf_sparse_release(struct nf_sparse *sparse);

#endif
