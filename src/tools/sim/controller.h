/* A model of the controller, for one job at a time, with the shipped rendezvous server. */
#ifndef NF_TOOLS_SIM_CONTROLLER_H
#define NF_TOOLS_SIM_CONTROLLER_H

#include "tools/sim/host.h"

void nf_sim_controller_create(struct nf_sim_world *world, uint32_t number, nf_time starts_at);

/* Gives the job a new assignment. `aggregators` has a bit for each that it is to use. */
void nf_sim_controller_assign(struct nf_sim_host *host, uint64_t aggregators);

void nf_sim_controller_set_weight(struct nf_sim_host *host, uint32_t weight);

/* Has the job hold its operations back, until it reports that it does. */
void nf_sim_controller_hold(struct nf_sim_host *host);

#endif
