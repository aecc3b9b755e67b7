/* The operations of a simulation. */
#ifndef NF_TOOLS_SIM_WORKLOAD_H
#define NF_TOOLS_SIM_WORKLOAD_H

#include "proto/sparse.h"
#include "tools/sim/scenario.h"
#include "tools/sim/sparse_call.h"

struct nf_sim_call {
    struct nf_operation shape; /* What all ranks pass, without the buffers. */
    uint64_t salt;
    bool inexact;
    /* The whole result. If any order of folding is allowed, the first rank to end sets it. */
    char *expected;
    bool settled; /* `expected` is filled in. */

    /* If the collective is sparse. */
    struct nf_sparse_call sparse;
    struct nf_rows expected_rows;
    uint32_t offender; /* A rank that passes an index out of range, or NF_ABSENT. */
};

/* One rank's part in a call. */
struct nf_sim_part {
    struct nf_operation operation;
    char *input;  /* The whole vector, or the rows. */
    char *output; /* NULL if the operation is in place. */
    struct nf_sparse sparse;
    netfold_sparse result;
};

/* Draws operation number `index`. False without memory. Release the call even then. */
bool nf_sim_call_draw(struct nf_sim_call *call, const struct nf_scenario *scenario,
                      const struct nf_plan *plan, uint32_t index);
void nf_sim_call_release(struct nf_sim_call *call);

/* The call with one of its arguments changed. */
struct nf_sim_call nf_sim_call_alter(struct nf_sim_call call);

/* For a zeroed part. False without memory. Release the part even then. */
bool nf_sim_part_prepare(struct nf_sim_part *part, const struct nf_sim_call *call,
                         const struct nf_plan *plan, uint32_t rank, bool in_place);
bool nf_sim_part_is_right(const struct nf_sim_part *part, struct nf_sim_call *call, uint32_t ranks);
void nf_sim_part_release(struct nf_sim_part *part);

#endif
