/* Makes a few trees that fit together, by growing each in turn around the load of the others. */
#ifndef NF_PLANNING_PLANNER_BALANCE_H
#define NF_PLANNING_PLANNER_BALANCE_H

#include "planning/planner/graph.h"

/* Grows `trees` new trees for each job, assuming equal rates. `delay_cost` is as in grow.h. */
nf_stripes nf_balance_afresh(struct nf_problem *problem, struct nf_graph *const *graphs,
                             uint32_t trees, double delay_cost, uint64_t *random);

/* Regrows each tree of a solution, at the same rate. */
nf_stripes nf_balance_again(struct nf_problem *problem, struct nf_graph *const *graphs,
                            const nf_stripes *solution, uint64_t *random);

#endif
