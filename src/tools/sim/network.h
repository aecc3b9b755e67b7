/* A simulated network: each edge of the plan has a path of queues, in each direction. */
#ifndef NF_TOOLS_SIM_NETWORK_H
#define NF_TOOLS_SIM_NETWORK_H

#include "tools/sim/events.h"
#include "tools/sim/scenario.h"

struct nf_sim_queue {
    uint64_t rate; /* 0 is unlimited */
    nf_time free_at;
    uint64_t bytes; /* that have passed, with their framing */
};

struct nf_sim_path {
    uint32_t first; /* in the network's `hops` */
    uint32_t count;
    double loss;
    nf_time delay;
};

struct nf_sim_network {
    struct nf_arena arena;
    struct nf_sim_links links;
    const struct nf_plan *plan;
    uint64_t random;
    struct nf_events *events;
    struct nf_sim_queue *queues;
    /* For each lane and host: to its parent, and back. In a star: for each pair of hosts. */
    struct nf_sim_path *paths;
    uint32_t star;   /* its hosts, or 0 */
    nf_numbers hops; /* queues */
    uint64_t packets;
    uint64_t dropped;
};

static inline struct nf_sim_path *nf_sim_path_of(const struct nf_sim_network *network,
                                                 uint32_t lane, uint32_t child, bool downwards)
{
    return &network->paths[2 * ((size_t)lane * network->plan->hosts + child) + downwards];
}

/* Each rank has a link to one switch, and the aggregators sit on that. */
void nf_sim_network_lay_star(struct nf_sim_network *network);

/* Takes the datagram on its way to `to`. */
void nf_sim_network_send(struct nf_sim_network *network, struct nf_datagram *datagram, uint32_t to,
                         nf_time now);

/* Handles an NF_EVENT_HOP. */
void nf_sim_network_forward(struct nf_sim_network *network, struct nf_event event);

#endif
