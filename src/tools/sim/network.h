/* The simulated network for datagrams. Each passes the queues of a path. */
#ifndef NF_TOOLS_SIM_NETWORK_H
#define NF_TOOLS_SIM_NETWORK_H

#include "tools/sim/events.h"
#include "tools/sim/scenario.h"

struct nf_sim_queue {
    uint64_t rate; /* 0 is unlimited. */
    bool is_deep;  /* It holds any number of bytes. */
    bool is_policed;
    nf_time free_at;
    nf_time full_at; /* When its policer's bucket is full again. */
    uint64_t bytes;  /* Those that have passed, with their framing. */
    nf_time delay;   /* That of the link behind it, on a site. */
};

/* How a host is attached. */
struct nf_sim_place {
    uint32_t machine;
    uint32_t mtu; /* Larger packets to and from other machines vanish. */
    bool is_off;
    bool is_beyond_cut;
};

enum nf_sim_traffic {
    NF_SIM_DATA,
    NF_SIM_CONTROL,
    NF_SIM_TRAFFIC_KINDS,
};

struct nf_sim_router {
    const struct nf_sim_path *(*find_path)(struct nf_sim_router *router, uint32_t lane,
                                           uint32_t from, uint32_t to);
};

struct nf_sim_network {
    struct nf_arena arena;
    struct nf_sim_links links;
    uint64_t random;
    uint64_t hello_random;
    bool queues_hellos; /* Otherwise they pass no queue, and so delay no operation. */
    struct nf_events *events;
    struct nf_sim_place *places; /* One for each host. */
    nf_time cut_until[NF_SIM_TRAFFIC_KINDS];

    struct nf_sim_queue *queues;
    uint32_t star_ranks;          /* 0 on a site. */
    struct nf_sim_router *router; /* A site's, or NULL. */
    nf_numbers hops;              /* The queues of its paths. */

    uint64_t packets;
    uint64_t dropped;
};

/* Each rank has a link to one switch, and the aggregators sit on that. */
void nf_sim_network_lay_star(struct nf_sim_network *network, uint32_t ranks);

/* Whether traffic of that kind can pass between two hosts. */
bool nf_sim_network_connects(const struct nf_sim_network *network, uint32_t from, uint32_t to,
                             enum nf_sim_traffic traffic, nf_time now);

/* Takes the datagram on its way to `to`. */
void nf_sim_network_send(struct nf_sim_network *network, struct nf_datagram *datagram, uint32_t to,
                         nf_time now);

/* Handles an NF_EVENT_HOP. */
void nf_sim_network_forward(struct nf_sim_network *network, struct nf_event event);

#endif
