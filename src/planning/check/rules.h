/* What a job's trees may do in a topology, and what they take of it. */
#ifndef NF_PLANNING_CHECK_RULES_H
#define NF_PLANNING_CHECK_RULES_H

#include "planning/check/check.h"

/* Reads the job's entry in the plan. Adds what it takes of each limit, at one bit a second. */
bool nf_rules_apply(struct nf_audit *audit, uint32_t job, double *taken, struct nf_error *error);

#endif
