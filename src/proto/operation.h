/* One allreduce, and how its blocks are striped over a plan's lanes. */
#ifndef NF_PROTO_OPERATION_H
#define NF_PROTO_OPERATION_H

#include "proto/plan.h"

enum nf_operation_state {
    NF_RUNNING,
    NF_SUCCEEDED,
    NF_FAILED,
};

/* The caller owns it and fills in the first five fields. It must stay put while it runs. */
struct nf_operation {
    const void *input;
    void *output;
    uint64_t count;
    netfold_type type;
    netfold_op op;

    enum nf_operation_state state;
    struct nf_operation *next; /* the one started after it */
    const struct nf_plan_set *set;
    uint32_t total_share;
    uint32_t signature;
    uint64_t number; /* of the call on this rank, from 1 */
    uint64_t bytes;
    uint64_t blocks;  /* at least 1 */
    uint64_t missing; /* blocks without a result */
    bool led;         /* the first block's result has arrived */
    bool mismatched;
    uint32_t mismatch_lane;
    struct nf_mismatch mismatch;
};

/* The blocks from `first` up to, but without, `end`. */
struct nf_stripe {
    uint64_t first;
    uint64_t end;
};

void nf_operation_prepare(struct nf_operation *operation, const struct nf_plan *plan,
                          uint64_t number);

struct nf_stripe nf_operation_stripe(const struct nf_operation *operation, uint32_t lane);

/* Says who disagreed about a mismatched operation, and on what. */
void nf_operation_explain(const struct nf_operation *operation, const struct nf_plan *plan,
                          uint32_t own_rank, struct nf_error *error);

#endif
