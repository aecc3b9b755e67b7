/* Reduces a solution to few enough trees to deploy. */
#ifndef NF_PLANNING_PLANNER_THIN_H
#define NF_PLANNING_PLANNER_THIN_H

#include "planning/planner/problem.h"

/* Each job's rate, in the arena. */
double *nf_job_rates(const struct nf_problem *problem, const nf_stripes *solution,
                     struct nf_arena *arena);

/* Compares two solutions as max-min fairness does, from the worst-off job up. Returns whether `a`
 * is ahead at the first job where they differ by more than the margin. */
bool nf_is_better(const struct nf_problem *problem, const nf_stripes *a, const nf_stripes *b,
                  double margin);

/* Returns the best rates for these trees, with at most `most` trees for each job. It then drops
 * more trees, as long as the rates fall by less than the fraction `loss`. */
nf_stripes nf_thin(struct nf_problem *problem, const nf_stripes *trees, uint32_t most, double loss);

#endif
