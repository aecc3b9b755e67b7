/* Follows traffic through the network, by the routing rules of docs/topologies.md. */
#ifndef NF_PLANNING_CHECK_TRAFFIC_H
#define NF_PLANNING_CHECK_TRAFFIC_H

#include "planning/topo/topology.h"

struct nf_traffic_flow {
    uint32_t from;
    uint32_t to;
    double amount;
    nf_time *delay; /* If not NULL, the delay of the flow's slowest route is added to this. */
};

typedef NF_LIST(struct nf_traffic_flow) nf_traffic_flows;

/* Adds to each arc's load, and reorders the demands. Returns how many had a choice of routes. */
uint32_t nf_traffic_route(const struct nf_topology *topology, nf_traffic_flows *demands,
                          double *loads);

#endif
