/* Wong's dual ascent for the directed Steiner problem, on a complete graph. It proves a least cost
 * for all trees, and finds one that is mostly at or near it. */
#ifndef NF_PLANNING_PLANNER_ASCENT_H
#define NF_PLANNING_PLANNER_ASCENT_H

#include "planning/planner/graph.h"

struct nf_ascent {
    double least;      /* no tree with this root costs less, however wide it is */
    uint32_t *parents; /* of each agent */
};

struct nf_ascent nf_ascend(const struct nf_graph *graph, uint32_t root, const double *prices,
                           struct nf_arena *arena);

#endif
