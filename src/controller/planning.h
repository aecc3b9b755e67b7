/* Decides when to plan, and whether a new plan is worth moving for. The planner runs in a child
 * process, so that neither its time nor its memory nor a fault in it is the controller's. */
#ifndef NF_CONTROLLER_PLANNING_H
#define NF_CONTROLLER_PLANNING_H

#include "controller/state.h"

/* Starts a plan if one is due. The jobs hear of it when it is ready. */
void nf_planning_review(struct nf_controller *controller, nf_time now);

#endif
