/* Upper bounds that take one pass over the network, and hold for any trees on any routes. */
#ifndef NF_PLANNING_PLANNER_CUTS_H
#define NF_PLANNING_PLANNER_CUTS_H

#include "planning/planner/problem.h"

/* Returns an upper bound on the job's rate when it has the network to itself. */
double nf_cuts_bound(const struct nf_problem *problem, const struct nf_task *task);

#endif
