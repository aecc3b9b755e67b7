/* Decides what needs no planner: the aggregators of jobs that have no plan, and every job's weight.
 */
#ifndef NF_CONTROLLER_PLACEMENT_H
#define NF_CONTROLLER_PLACEMENT_H

#include "controller/state.h"

void nf_placement_review(struct nf_controller *controller, nf_time now);

/* Whether the planner is to give it trees now. */
bool nf_placement_is_planned(const struct nf_admitted *job);

#endif
