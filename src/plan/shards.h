/* Deals a plan's lanes out over the data threads of its ranks. */
#ifndef NF_PLAN_SHARDS_H
#define NF_PLAN_SHARDS_H

#include "proto/plan.h"

/* One thread has moved so many bytes by the time that others would have woken and reported back. */
#define NF_UNSHARED_MAX (256 * NF_KIB)

/* The lanes for a tree that should have about `flows`, so that each thread gets as many. Each needs
 * a port, of which there are at least as many as threads. */
uint32_t nf_plan_round_flows(const struct nf_plan *plan, uint32_t flows, uint32_t ports);

/* For a plan that has its lanes and sets. Every set gets a lane on the first thread. */
void nf_plan_deal_lanes(struct nf_plan *plan);

#endif
