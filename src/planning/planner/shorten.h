/* Many sets of trees often have the same rates. Where links have delays, this looks among them for
 * one with short round trips. */
#ifndef NF_PLANNING_PLANNER_SHORTEN_H
#define NF_PLANNING_PLANNER_SHORTEN_H

#include "planning/planner/graph.h"

struct nf_shortening {
    struct nf_graph *const *graphs;
    const nf_stripes *seen; /* Other trees to choose from. */
    uint32_t most;          /* The most trees of a job. */
    uint64_t steps;         /* The work for growing trees, and again for choosing among them. */
};

/* Returns trees with the solution's rates. No job's longest round trip is longer than before. */
nf_stripes nf_shorten(struct nf_problem *problem, const nf_stripes *solution,
                      const struct nf_shortening *options);

#endif
