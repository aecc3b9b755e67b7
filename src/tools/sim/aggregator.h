/* A simulated aggregator. Its nodes and its rendezvous server are the shipped ones, and its leases
 * are a model of agg/admission.c. */
#ifndef NF_TOOLS_SIM_AGGREGATOR_H
#define NF_TOOLS_SIM_AGGREGATOR_H

#include "tools/sim/host.h"

void nf_sim_aggregator_create(struct nf_sim_world *world, uint32_t number, nf_time starts_at);

/* Asks its jobs to move off, and refuses new ones until then. */
void nf_sim_aggregator_drain(struct nf_sim_host *host, nf_time until);

/* It refuses the next nodes that it is asked to install, as for want of memory. */
void nf_sim_aggregator_refuse_nodes(struct nf_sim_host *host);

bool nf_sim_aggregator_has_lease(const struct nf_sim_host *host);

#endif
