/* Wong's dual ascent for the directed Steiner problem, on a complete graph. It proves a lower bound
 * on the cost of any tree, and finds a tree that is usually at or near that bound. */
#ifndef NF_PLANNING_PLANNER_ASCENT_H
#define NF_PLANNING_PLANNER_ASCENT_H

#include "planning/planner/graph.h"

struct nf_ascent {
    double least;      /* No tree with this root costs less, whatever its fan-in. */
    uint32_t *parents; /* Each participant's parent in the tree that was found. */
};

struct nf_ascent nf_ascend(const struct nf_graph *graph, uint32_t root, const double *prices,
                           struct nf_arena *arena);

#endif
