/* The ranks pair up their tensors by name, and agree on how each is folded. */
#ifndef NF_TOOLS_APPS_REDUCE_PLAN_H
#define NF_TOOLS_APPS_REDUCE_PLAN_H

#include "tools/apps/checkpoint.h"
#include "tools/apps/reduce.h"

/* What becomes of one tensor. */
struct nf_reduce_step {
    struct nf_stored_tensor **sources; /* One for each input of this rank. */
    /* The type in which it is folded. It is NULL if all inputs are equal, and rank 0 keeps its own.
     */
    const struct nf_dtype *wire;
    const struct nf_dtype *result; /* Only rank 0's counts. */
    netfold_op op;
    bool may_wrap; /* Its values are too large to rule out that 64 bits overflow. */
};

struct nf_reduce_plan {
    struct nf_tool *tool;
    const struct nf_reduction *reduction;
    struct nf_checkpoint *inputs;
    bool widens; /* Sums and products of integers become 64 bits wide, as in NumPy. */
    /* nf_reduce_plan_make() sets the rest. The steps follow rank 0's first input. */
    struct nf_reduce_step *steps;
    uint32_t step_count;
};

/* Every rank must call it, with its inputs open. It reads the tensors of integers once. */
bool nf_reduce_plan_make(struct nf_reduce_plan *plan);

/* Names a step's tensor in a message. */
const char *nf_reduce_step_label(const struct nf_reduce_plan *plan,
                                 const struct nf_reduce_step *step);

#endif
