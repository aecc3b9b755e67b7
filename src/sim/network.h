/* A simulated switch, with a queue in each direction of each rank's link. */
#ifndef NF_SIM_NETWORK_H
#define NF_SIM_NETWORK_H

#include "sim/events.h"
#include "sim/scenario.h"

struct nf_sim_network {
    struct nf_sim_links links;
    uint32_t ranks;
    uint64_t random;
    struct nf_events *events;
    struct nf_sim_port {
        nf_time up_free_at;
        nf_time down_free_at;
    } * ports; /* one for each rank */
    uint64_t packets;
    uint64_t dropped;
};

/* Takes the datagram on its way to `to`. */
void nf_sim_network_send(struct nf_sim_network *network, struct nf_datagram *datagram, uint32_t to,
                         nf_time now);

/* Handles an NF_EVENT_AT_SWITCH. */
void nf_sim_network_forward(struct nf_sim_network *network, struct nf_event event);

#endif
