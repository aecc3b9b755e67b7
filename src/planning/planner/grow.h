/* Grows one cheap tree. Each worker joins where that costs least, and may bring aggregators in.
 * Then each node moves to a cheaper parent, while there is one. */
#ifndef NF_PLANNING_PLANNER_GROW_H
#define NF_PLANNING_PLANNER_GROW_H

#include "planning/planner/graph.h"

/* With `loads`, a resource's price is what one more edge adds to a power of its utilisation. That
 * rises as the tree grows, and so spreads the tree out. Without `loads`, the prices are fixed. */
struct nf_pricing {
    double *prices;
    double *loads;
    double rate;        /* The rate of the tree that is being grown. */
    unsigned squarings; /* The exponent is 2 to the power of this. */
};

struct nf_growth {
    struct nf_pricing pricing;
    uint32_t root;
    const uint32_t *start; /* Each participant's parent in a tree to improve on, or NULL. */
    /* The fraction of an aggregator's path to the tree that its first child pays for, since later
     * children share it. */
    double opening;
    uint64_t *random;
    double delay_cost; /* Each nanosecond of its round trip makes an edge this much dearer. */
};

/* Sets every price from the loads. */
void nf_pricing_update(struct nf_problem *problem, const struct nf_pricing *pricing);

/* Returns each participant's parent, in the arena, and leaves the loads as they were. */
uint32_t *nf_grow(struct nf_graph *graph, const struct nf_growth *growth, struct nf_arena *arena);

#endif
