/* Plans the admitted jobs on the topology as it is now. It changes the controller's state at will,
 * so it is for a forked child. */
#ifndef NF_CONTROLLER_SOLVER_H
#define NF_CONTROLLER_SOLVER_H

#include "controller/state.h"

/* Returns {"gain", "jobs": {ID: {"fresh", "kept"}}}, or an error message. Each of the two has
 * "plan", "aggregators", "usage" and "rate_bps". A job has no "kept" unless its trees still work.
 * The gain is that of giving every job its fresh trees, over giving them only to those that have no
 * others. */
json_t *nf_solve(struct nf_controller *controller);

#endif
