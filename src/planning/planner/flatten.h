/* Depth and delay cost latency, which rates do not show. So this moves nodes to parents nearer the
 * root, where the network has spare capacity. That also removes needless aggregators. */
#ifndef NF_PLANNING_PLANNER_FLATTEN_H
#define NF_PLANNING_PLANNER_FLATTEN_H

#include "planning/planner/graph.h"

/* Replaces the solution's trees. The rates stay, and no round trip grows. */
void nf_flatten(struct nf_problem *problem, struct nf_graph *const *graphs, nf_stripes *solution);

#endif
