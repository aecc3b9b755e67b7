/* Plans the admitted jobs on the topology as it is now. It changes the controller's state at will,
 * so it is for a forked child. */
#ifndef NF_CONTROLLER_SOLVER_H
#define NF_CONTROLLER_SOLVER_H

#include "controller/state.h"

/* A set of trees that a job could run on. */
struct nf_candidate {
    NF_LIST(char) plan; /* Its entry of a plan, as JSON text with the final zero. Empty for none. */
    uint32_t trees;
    NF_LIST(struct nf_assigned_aggregator) aggregators;
    nf_usage usage;
    uint64_t rate; /* In bits a second. */
};

struct nf_solved_job {
    uint64_t id;
    const char *why;           /* Why it may have no aggregator, as a string literal. Or NULL. */
    struct nf_candidate fresh; /* The planner's trees. */
    struct nf_candidate kept;  /* The trees that it has, if they still work. */
};

struct nf_solution {
    struct nf_error error; /* If it is set, the rest is empty. */
    /* The gain from giving every job its fresh trees, over giving them only to the jobs that have
     * no others. */
    double gain;
    NF_LIST(struct nf_solved_job) jobs;
};

static inline bool nf_candidate_exists(const struct nf_candidate *candidate)
{
    return candidate->plan.count > 0;
}

/* The `work` and the `transfer` of a subprocess whose result is a struct nf_solution. */
void nf_solve(struct nf_controller *controller, void *result);
void nf_solution_transfer(struct nf_transfer *transfer, void *result);

#endif
