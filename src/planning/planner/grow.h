/* Grows one cheap tree. Each worker joins where that costs least, and may bring aggregators in.
 * Then each node moves to a cheaper parent, while there is one. */
#ifndef NF_PLANNING_PLANNER_GROW_H
#define NF_PLANNING_PLANNER_GROW_H

#include "planning/planner/graph.h"

/* With `loads`, a resource's price is what one more edge adds to a power of its fullness. That
 * rises as the tree grows, and so spreads it out. Without, the prices are fixed. */
struct nf_tariff {
    double *prices;
    double *loads;
    double rate;        /* of the tree */
    unsigned squarings; /* the power is 2 to this */
};

struct nf_growth {
    struct nf_tariff tariff;
    uint32_t root;
    const uint32_t *start; /* each agent's parent in a tree to improve on, or NULL */
    /* The part of an aggregator's way to the tree that its first child pays: later ones share it.
     */
    double opening;
    uint64_t *random;
};

/* Sets every price from the loads. */
void nf_tariff_update(struct nf_problem *problem, const struct nf_tariff *tariff);

/* Returns each agent's parent, in the arena, and leaves the loads as they were. */
uint32_t *nf_grow(struct nf_graph *graph, const struct nf_growth *growth, struct nf_arena *arena);

#endif
