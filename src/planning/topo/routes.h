/* The routes that IP takes: the fewest hops, and through a host only where switches offer none. */
#ifndef NF_PLANNING_TOPO_ROUTES_H
#define NF_PLANNING_TOPO_ROUTES_H

#include "planning/topo/topology.h"

/* A part of some traffic, on one arc. */
struct nf_hop {
    uint32_t arc;
    double part;
};

typedef NF_LIST(struct nf_hop) nf_hops;

struct nf_routes;

/* The routes live in the arena. A result of the functions below is valid until the next call. */
struct nf_routes *nf_routes_create(const struct nf_topology *topology, struct nf_arena *arena);

/* Returns the arcs on which `from` sends towards `to`: all equally good ones under ECMP, and
 * otherwise one. The list is empty if there is no path. */
const nf_numbers *nf_routes_next(struct nf_routes *routes, uint32_t from, uint32_t to);

/* Returns the fraction of the traffic on each arc of the whole route. */
const nf_hops *nf_routes_spread(struct nf_routes *routes, uint32_t from, uint32_t to);

/* Returns the links' delay on the route. Under ECMP it is that of the slowest route. */
nf_time nf_routes_delay(struct nf_routes *routes, uint32_t from, uint32_t to);

/* Returns the arcs of one of the equally good routes. Flow 0 takes the static route, and other
 * flows choose by a hash. */
const nf_numbers *nf_routes_walk(struct nf_routes *routes, uint32_t from, uint32_t to,
                                 uint64_t flow);

/* The anchor of a host with one link is its neighbour, through which it is reached. Any other node
 * is its own anchor. */
uint32_t nf_routes_anchor(const struct nf_topology *topology, uint32_t node);

#endif
