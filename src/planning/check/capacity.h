/* Checks that a schedule never exceeds the capacity of the ports, the lit circuits, the links or
 * the aggregators. */
#ifndef NF_PLANNING_CHECK_CAPACITY_H
#define NF_PLANNING_CHECK_CAPACITY_H

#include "planning/check/schedule.h"

/* `made` receives the number of circuits that are set up after the start. */
bool nf_capacity_check(const struct nf_schedule *schedule, const struct nf_workload *workload,
                       uint64_t *made, struct nf_error *error);

#endif
