/* A simulated machine: a rank with its program, or an aggregator. */
#ifndef NF_SIM_HOST_H
#define NF_SIM_HOST_H

#include "proto/rank.h"
#include "sim/network.h"
#include "sim/workload.h"

/* What the hosts of one simulation share. */
struct nf_sim_world {
    const struct nf_scenario *scenario;
    struct nf_plan plan;
    struct nf_sim_call *calls;
    struct nf_events events;
    struct nf_sim_network network;
    uint64_t random;
    uint32_t ranks_finished;
    nf_time last_started_at; /* when the last rank ended the operation before the last */
    struct nf_error failure; /* the first broken rule */
};

struct nf_sim_host;

/* Returns NULL without memory. */
struct nf_sim_host *nf_sim_host_create(struct nf_sim_world *world, uint32_t number);
void nf_sim_host_destroy(struct nf_sim_host *host);

/* Handles an arrival or a wake-up. */
void nf_sim_host_handle(struct nf_sim_host *host, struct nf_event event);

const struct nf_counters *nf_sim_host_counters(const struct nf_sim_host *host);

#endif
