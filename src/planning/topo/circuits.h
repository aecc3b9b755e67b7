/* Optical circuits. While they are set, they are links like any other. */
#ifndef NF_PLANNING_TOPO_CIRCUITS_H
#define NF_PLANNING_TOPO_CIRCUITS_H

#include "planning/topo/topology.h"

#define NF_OPTICAL_PORTS_MAX 4096 /* The most optical ports of one node. */
#define NF_OCS_PORTS_MAX 65536

/* Whether any circuit could be made. */
bool nf_topo_is_optical(const struct nf_topology *topology);

static inline uint64_t nf_circuit_rate(const struct nf_topology *topology, uint32_t a, uint32_t b)
{
    return nf_min(topology->nodes.at[a].optical_rate, topology->nodes.at[b].optical_rate);
}

/* Returns the rate of a link's wires, without its circuits and before its load is subtracted. */
uint64_t nf_link_wired_rate(const struct nf_topology *topology, const struct nf_topo_link *link);

/* Replaces the topology's circuits. Wired links keep their numbers. */
bool nf_topo_set_circuits(struct nf_topology *topology, const nf_circuits *circuits,
                          struct nf_error *error);

uint32_t nf_circuits_between(const nf_circuits *circuits, uint32_t a, uint32_t b);

/* Returns the circuits that are in both lists. */
nf_circuits nf_circuits_shared(const nf_circuits *first, const nf_circuits *second,
                               struct nf_arena *arena);

/* These two write and read the list of circuits in a plan. Reading checks that the nodes have
 * enough ports. */
json_t *nf_circuits_describe(const struct nf_topology *topology, const nf_circuits *circuits);
bool nf_circuits_read(const struct nf_topology *topology, const json_t *list, nf_circuits *circuits,
                      struct nf_arena *arena, struct nf_error *error);

/* Reads the ends "a" and "b" of one entry. */
bool nf_circuit_read(const struct nf_topology *topology, const json_t *entry,
                     struct nf_circuit *circuit, struct nf_error *error);

/* Returns each node's distance in hops from `start`, as if every possible circuit were set. */
const uint32_t *nf_topo_reach(const struct nf_topology *topology, uint32_t start,
                              struct nf_arena *arena);

#endif
