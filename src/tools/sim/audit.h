/* The rules that can be checked only when a simulation has ended. */
#ifndef NF_TOOLS_SIM_AUDIT_H
#define NF_TOOLS_SIM_AUDIT_H

#include "tools/sim/sim.h"

/* Sets the world's failure if one is broken. */
void nf_sim_audit(struct nf_sim_world *world, const struct nf_sim_report *report);

#endif
