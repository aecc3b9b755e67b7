/* The plans that need no topology: a star at each aggregator, or else a tree rooted at each
 * machine. A machine's ranks are children of one of them, its gateway, so that its link carries one
 * copy. All these trees fold in the one order of proto/order.h. */
#ifndef NF_PLAN_TREES_H
#define NF_PLAN_TREES_H

#include "proto/plan.h"

struct nf_tree_options {
    const bool *missing; /* Whether each aggregator is left out. NULL means that all take part. */
    /* The ranks get trees of their own too, and the shares are found by calibration. */
    bool measures;
    uint32_t flows;   /* The lanes for each tree, as far as NF_LANES_MAX allows. */
    uint64_t lacking; /* A bit for each entry of the catalog that some aggregator lacks. */
    bool duplex;      /* Each aggregator has its trees twice, if they fit. See proto/duplex.h. */
};

static inline bool nf_tree_options_use(const struct nf_tree_options *options, uint32_t aggregator)
{
    return !options->missing || !options->missing[aggregator];
}

/* Adds the lanes and sets to a plan that has its ranks, participants, machines and catalog. The
 * windows, credits and block size are left to the caller. */
bool nf_plan_make_trees(struct nf_plan *plan, const struct nf_tree_options *options,
                        struct nf_error *error);

/* Adds a set for small operations, on lane `first`, and returns one with equal shares on the lanes
 * of that kind. */
struct nf_plan_set *nf_plan_add_sets(struct nf_plan *plan, uint32_t first, enum nf_lane_kind kind);

/* The last step of making trees, for a plan with room for a lane and two sets: adds spare trees if
 * an operator is lacking, or does not commute and would be folded out of order. */
bool nf_plan_add_spare_trees(struct nf_plan *plan, uint64_t lacking, struct nf_error *error);

/* Copies a plan of stars at aggregators, and deals its lanes out over other aggregators. `plan` has
 * its own epoch and participants, and no lanes yet. */
bool nf_plan_move_roots(struct nf_plan *plan, const struct nf_plan *old,
                        const struct nf_tree_options *options, struct nf_error *error);

#endif
