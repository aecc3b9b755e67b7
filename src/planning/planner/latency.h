/* Round trips over the links' delays. A tree's is the longest from any worker to the root and back.
 * All are 0 in a topology without delays. */
#ifndef NF_PLANNING_PLANNER_LATENCY_H
#define NF_PLANNING_PLANNER_LATENCY_H

#include "planning/planner/problem.h"

/* About what one more level of a tree costs. A smaller gain in delay is not worth a change. */
#define NF_LEVEL_TIME (10 * NF_MICROSECOND)

/* If `path` is NULL or empty, the edge takes IP's routes. */
nf_time nf_edge_round_trip(struct nf_problem *problem, uint32_t child, uint32_t parent,
                           const nf_numbers *path);

nf_time nf_tree_round_trip(struct nf_problem *problem, const struct nf_tree *tree);

/* Moves the root to where the round trip is shortest, if the job has no servers. That raises no
 * load, since each edge of an allreduce carries the same both ways. Call nf_tree_finish() next. */
void nf_tree_centre(struct nf_problem *problem, struct nf_tree *tree);

/* Returns, for each node that is no worker, the least round trip of any tree that holds it. That is
 * a lower bound if the task has a complete graph, and otherwise an estimate. */
const nf_time *nf_least_round_trips(struct nf_problem *problem, const struct nf_task *task);

#endif
