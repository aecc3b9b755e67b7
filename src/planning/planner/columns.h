/* Column generation: the master problem's dual prices select new trees, until none would raise the
 * level. */
#ifndef NF_PLANNING_PLANNER_COLUMNS_H
#define NF_PLANNING_PLANNER_COLUMNS_H

#include "planning/planner/graph.h"

/* A proof comes from one set of prices under which the whole network costs 1. It holds a lower
 * bound on the cost of each job's cheapest tree. So in any plan, the rates times those costs add up
 * to at most 1. */
typedef NF_LIST(const double *) nf_proofs;

/* Starts from `trees`, and stops early after `steps_max` steps. The graphs must be complete. */
nf_stripes nf_generate_columns(struct nf_problem *problem, struct nf_graph *const *graphs,
                               const nf_stripes *trees, uint64_t steps_max, nf_proofs *proofs);

/* The most that a job could get while the others keep their rates. */
double nf_proofs_bound(const struct nf_problem *problem, const nf_proofs *proofs,
                       const double *rates, uint32_t job);

#endif
