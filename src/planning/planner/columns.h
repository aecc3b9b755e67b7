/* Column generation: prices from the master pick new trees, until none would raise the level. */
#ifndef NF_PLANNING_PLANNER_COLUMNS_H
#define NF_PLANNING_PLANNER_COLUMNS_H

#include "planning/planner/graph.h"

/* Each proof is one set of prices under which the whole network costs 1. It holds what each job's
 * cheapest tree then costs at least. So no plan's rates times those add up to more than 1. */
typedef NF_LIST(const double *) nf_proofs;

/* Starts from `trees`, and stops early after `budget` steps. The graphs are complete. */
nf_stripes nf_generate_columns(struct nf_problem *problem, struct nf_graph *const *graphs,
                               const nf_stripes *trees, uint64_t budget, nf_proofs *proofs);

/* The most that a job could get while the others keep their rates. */
double nf_proofs_bound(const struct nf_problem *problem, const nf_proofs *proofs,
                       const double *rates, uint32_t job);

#endif
