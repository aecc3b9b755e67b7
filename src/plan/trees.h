/* The plans that need no topology: a star at each aggregator, or else a tree at each machine.
 * A machine's ranks hang under one of them, its gateway, so that its link carries one copy. */
#ifndef NF_PLAN_TREES_H
#define NF_PLAN_TREES_H

#include "proto/plan.h"

/* Adds the lanes and sets to a plan that has its ranks, hosts and machines. Bit i of `usable` says
 * that aggregator i takes part. Each tree runs as `flows` lanes, as far as NF_LANES_MAX allows. The
 * windows, credits and block size are left to the caller. */
bool nf_plan_make_trees(struct nf_plan *plan, uint64_t usable, uint32_t flows,
                        struct nf_error *error);

#endif
