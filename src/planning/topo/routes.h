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

/* It lives in the arena. What the functions return lasts until the next call. */
struct nf_routes *nf_routes_create(const struct nf_topology *topology, struct nf_arena *arena);

/* The arcs by which `from` sends to another node: all that are equally good under ECMP, else one.
 * There are none if it has no path. */
const nf_numbers *nf_routes_next(struct nf_routes *routes, uint32_t from, uint32_t to);

/* Where the traffic goes on its whole way. */
const nf_hops *nf_routes_spread(struct nf_routes *routes, uint32_t from, uint32_t to);

/* The arcs of one of the equally good routes. Flow 0 takes the static one, and others hash. */
const nf_numbers *nf_routes_walk(struct nf_routes *routes, uint32_t from, uint32_t to,
                                 uint64_t flow);

/* A host with one link is reached by way of its neighbour. Any other node is its own anchor. */
uint32_t nf_routes_anchor(const struct nf_topology *topology, uint32_t node);

#endif
