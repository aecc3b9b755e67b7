/* Whether a schedule keeps within the ports, the lit circuits, the links and the aggregators. */
#ifndef NF_PLANNING_CHECK_LEDGER_H
#define NF_PLANNING_CHECK_LEDGER_H

#include "planning/check/schedule.h"

/* `made` gets the number of circuits that are made after the start. */
bool nf_ledger_check(const struct nf_schedule *schedule, const struct nf_workload *workload,
                     uint64_t *made, struct nf_error *error);

#endif
