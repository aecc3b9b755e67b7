/* A topology reduced to racks, for choosing circuits. A host with one link and no optical port
 * belongs to its neighbour's rack. Every other node is a rack, with or without hosts. */
#ifndef NF_PLANNING_TOPO_RACKS_H
#define NF_PLANNING_TOPO_RACKS_H

#include "planning/topo/circuits.h"

#define NF_RACKS_MAX 1024

struct nf_racks {
    const struct nf_topology *topology;
    uint32_t count;
    uint32_t *nodes; /* Each rack's node. */
    uint32_t *of;    /* Each node's rack. */
};

bool nf_racks_find(struct nf_racks *racks, const struct nf_topology *topology,
                   struct nf_arena *arena, struct nf_error *error);

static inline const struct nf_topo_node *nf_rack_node(const struct nf_racks *racks, uint32_t rack)
{
    return &racks->topology->nodes.at[racks->nodes[rack]];
}

/* Returns the rate of a worker's link to its rack, or 0 if the worker is itself a rack. */
uint64_t nf_racks_host_rate(const struct nf_racks *racks, uint32_t node);

/* Checks whether any set of circuits could connect the nodes. */
bool nf_racks_can_join(const struct nf_racks *racks, const nf_numbers *nodes,
                       struct nf_error *error);

#endif
