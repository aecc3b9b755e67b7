/* A job on a topology, set up as the lab would set it up. */
#ifndef NF_TOOLS_SIM_SITE_H
#define NF_TOOLS_SIM_SITE_H

#include "plan/trees.h"
#include "planning/check/check.h"
#include "planning/topo/routes.h"
#include "tools/sim/network.h"

struct nf_sim_site {
    const struct nf_topology *topology;
    const struct nf_stored_job *planned; /* NULL gives the usual trees, and a measured split. */
    nf_numbers nodes;                    /* Those of the ranks, then of the aggregators. */
    uint32_t ranks;
    uint32_t origins[NF_LANES_MAX]; /* The stored tree that each lane follows. */
    uint64_t *arc_bytes;            /* Receives what each arc carried. */
    struct nf_routes *routes;
    bool has_delays;
};

/* `audited` may be NULL. */
struct nf_sim_site nf_sim_site(const struct nf_topology *topology, const struct nf_topo_job *job,
                               const struct nf_audited_job *audited, struct nf_arena *arena);

/* Allreduces of that size, one after the other. The caller may change the rest. */
struct nf_scenario nf_sim_site_scenario(struct nf_sim_site *site, uint64_t bytes,
                                        uint32_t operations);

bool nf_sim_site_make_trees(struct nf_sim_site *site, struct nf_plan *plan,
                            const struct nf_tree_options *options, struct nf_error *error);

/* An aggregator's --job-memory, or 0 if it has the default. */
uint64_t nf_sim_site_memory(const struct nf_sim_site *site, uint32_t host);

/* The links' delay on the way between two hosts, for the traffic that passes no queue: hellos and
 * control messages. It is 0 if `site` is NULL. */
nf_time nf_sim_site_delay(const struct nf_sim_site *site, uint32_t from, uint32_t to);

/* Gives the network its queues, and a path for each edge of the plan, which it borrows. Queue i is
 * arc i. After them, each node has one for its aggregator's rate. */
void nf_sim_site_lay(const struct nf_sim_site *site, struct nf_sim_network *network,
                     const struct nf_plan *plan);

#endif
