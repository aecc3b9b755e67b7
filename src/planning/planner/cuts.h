/* Upper bounds that take one pass over the network, and hold for any trees on any routes. */
#ifndef NF_PLANNING_PLANNER_CUTS_H
#define NF_PLANNING_PLANNER_CUTS_H

#include "planning/planner/problem.h"

/* On the job's rate, with the network to itself. */
double nf_cuts_bound(const struct nf_problem *problem, const struct nf_task *task);

#endif
