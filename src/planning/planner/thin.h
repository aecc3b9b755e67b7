/* Keeps few enough trees to deploy. */
#ifndef NF_PLANNING_PLANNER_THIN_H
#define NF_PLANNING_PLANNER_THIN_H

#include "planning/planner/problem.h"

/* Each job's rate, in the arena. */
double *nf_job_rates(const struct nf_problem *problem, const nf_stripes *solution,
                     struct nf_arena *arena);

/* Compares as max-min fairness does, from the worst-off job up: whether `a` is ahead at the first
 * place where they differ by more than the margin. */
bool nf_is_better(const struct nf_problem *problem, const nf_stripes *a, const nf_stripes *b,
                  double margin);

/* The best rates for these trees, on at most `most` of them for each job. It then drops more, as
 * long as all that costs less than `loss`. */
nf_stripes nf_thin(struct nf_problem *problem, const nf_stripes *trees, uint32_t most, double loss);

#endif
