/* A simulated machine: a rank with its program, or an aggregator. */
#ifndef NF_TOOLS_SIM_HOST_H
#define NF_TOOLS_SIM_HOST_H

#include "proto/rank.h"
#include "tools/sim/network.h"
#include "tools/sim/workload.h"

/* What the hosts of one simulation share. */
struct nf_sim_world {
    const struct nf_scenario *scenario;
    uint32_t *machines; /* of each rank */
    struct nf_plan plan;
    struct nf_sim_call *calls;
    struct nf_events events;
    struct nf_sim_network network;
    uint64_t random;
    uint32_t ranks_finished;
    bool mismatch_seen;
    nf_time last_started_at; /* when the last rank ended the operation before the last */
    struct nf_error failure; /* the first broken rule */
};

struct nf_sim_host;

/* Returns NULL without memory. */
struct nf_sim_host *nf_sim_host_create(struct nf_sim_world *world, uint32_t number);
void nf_sim_host_destroy(struct nf_sim_host *host);

/* Handles an arrival or a wake-up. */
void nf_sim_host_handle(struct nf_sim_host *host, struct nf_event event);

/* Readies a rank for a step, and wakes it after that. If it is frozen, this puts the event off and
 * returns false. */
bool nf_sim_host_interrupt(struct nf_sim_host *host, struct nf_event event);

/* Both return false without memory. An aggregator that had crashed is back for the world's plan. */
bool nf_sim_host_adopt_plan(struct nf_sim_host *host);
bool nf_sim_host_replay(struct nf_sim_host *host, uint64_t lanes, const uint8_t *holdings);

/* Returns whether the aggregator was up. */
bool nf_sim_host_crash(struct nf_sim_host *host);

struct nf_rank *nf_sim_host_core(const struct nf_sim_host *host);
const struct nf_counters *nf_sim_host_counters(const struct nf_sim_host *host);

#endif
