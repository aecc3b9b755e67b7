/* Sizes a plan's lanes to fit the ranks' memory and sockets. */
#ifndef NF_PLAN_LIMITS_H
#define NF_PLAN_LIMITS_H

#include "proto/plan.h"

/* How many UDP ports each rank opens. */
uint32_t nf_plan_port_count(uint32_t ranks, uint32_t flows);

/* Returns which of a rank's ports carries a lane to and from `neighbour`. The lanes of one tree get
 * different ports, and so do different neighbours while there are enough. Port i belongs to the
 * data thread i mod `threads`. */
uint32_t nf_plan_port(const struct nf_plan *plan, uint32_t lane, uint32_t neighbour,
                      uint32_t ports);

/* Returns the memory that the job takes at an aggregator. Only a long path takes any of the loan
 * beyond its region. */
uint64_t nf_plan_stretch_memory(const struct nf_plan *plan, uint64_t region, uint64_t loan);

/* Returns the credit for buffers that hold so many blocks. On a long path, most blocks in flight
 * are on the wire, and the pacer lets only a part of them arrive while a receiver is busy. */
uint32_t nf_plan_stretch_credit(const struct nf_plan *plan, uint32_t credit);

/* Sets every lane's window, credit and pool, given the block size and the packets that a rank's
 * socket holds. Aggregators may lower them further. */
bool nf_plan_set_limits(struct nf_plan *plan, uint32_t ports, uint32_t capacity,
                        struct nf_error *error);

/* Shrinks the windows and the pools until an aggregator's nodes fit in `memory` bytes, if that is
 * possible. */
void nf_plan_fit_memory(struct nf_plan *plan, uint32_t participant, uint64_t memory);

#endif
