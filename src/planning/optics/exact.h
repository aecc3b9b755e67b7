/* The policy `milp`: the best schedule whose changes fall on a grid of equal slots. */
#ifndef NF_PLANNING_OPTICS_EXACT_H
#define NF_PLANNING_OPTICS_EXACT_H

#include "planning/optics/policies.h"

bool nf_exact_is_small(const struct nf_workload *workload, struct nf_error *error);

/* Starts from `rough`, which is any good schedule. It does not set the result's score. */
bool nf_exact_schedule(const struct nf_workload *workload, const struct nf_scheduled *rough,
                       const struct nf_scheduling *options, struct nf_scheduled *result,
                       struct nf_error *error);

#endif
