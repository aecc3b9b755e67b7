/* A topology as the choice of circuits sees it. A host with one link and no optical port belongs to
 * its neighbour. Every other node is a rack, with or without hosts. */
#ifndef NF_PLANNING_TOPO_RACKS_H
#define NF_PLANNING_TOPO_RACKS_H

#include "planning/topo/circuits.h"

#define NF_RACKS_MAX 1024

struct nf_racks {
    const struct nf_topology *topology;
    uint32_t count;
    uint32_t *nodes; /* of each rack */
    uint32_t *of;    /* each node's rack */
};

bool nf_racks_find(struct nf_racks *racks, const struct nf_topology *topology,
                   struct nf_arena *arena, struct nf_error *error);

static inline const struct nf_topo_node *nf_rack_node(const struct nf_racks *racks, uint32_t rack)
{
    return &racks->topology->nodes.at[racks->nodes[rack]];
}

/* The rate of a worker's link to its rack. 0 if it is a rack itself. */
uint64_t nf_racks_host_rate(const struct nf_racks *racks, uint32_t node);

/* Whether any circuits at all could join the nodes. The error says why not. */
bool nf_racks_can_join(const struct nf_racks *racks, const nf_numbers *nodes,
                       struct nf_error *error);

#endif
