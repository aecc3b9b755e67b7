/* The plans that need no topology: a star at each aggregator, or else a tree at each machine.
 * A machine's ranks hang under one of them, its gateway, so that its link carries one copy. */
#ifndef NF_PLAN_TREES_H
#define NF_PLAN_TREES_H

#include "proto/plan.h"

struct nf_tree_wishes {
    uint64_t usable;  /* a bit for each aggregator that takes part */
    uint32_t flows;   /* lanes for each tree, as far as NF_LANES_MAX allows */
    uint64_t lacking; /* a bit for each entry of the catalog that one of those aggregators lacks */
};

/* Adds the lanes and sets to a plan that has its ranks, hosts, machines and catalog. The windows,
 * credits and block size are left to the caller. */
bool nf_plan_make_trees(struct nf_plan *plan, struct nf_tree_wishes wishes, struct nf_error *error);

/* That function's last step, for a plan with room for a lane and two sets: adds spare trees if an
 * operator is lacking, or does not commute and would be folded out of order. */
bool nf_plan_add_spare_trees(struct nf_plan *plan, uint64_t lacking, struct nf_error *error);

#endif
