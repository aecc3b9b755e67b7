/* Checks a job's trees against the topology's rules, and finds the load that they cause. */
#ifndef NF_PLANNING_CHECK_RULES_H
#define NF_PLANNING_CHECK_RULES_H

#include "planning/check/check.h"

/* Reads the job's entry in the plan. Adds to `taken` its load on each limit at a rate of one bit a
 * second. */
bool nf_rules_apply(struct nf_audit *audit, uint32_t job, double *taken, struct nf_error *error);

#endif
