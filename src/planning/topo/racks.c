#include "planning/topo/racks.h"

static bool is_leaf(const struct nf_topo_node *node)
{
    return !node->is_switch && node->optical_ports == 0 && node->arcs.count == 1;
}

static uint32_t owner_of(const struct nf_topology *topology, uint32_t node)
{
    const struct nf_topo_node *own = &topology->nodes.at[node];

    if (!is_leaf(own) || is_leaf(&topology->nodes.at[nf_arc_to(topology, own->arcs.at[0])]))
        return node;
    return nf_arc_to(topology, own->arcs.at[0]);
}

bool nf_racks_find(struct nf_racks *racks, const struct nf_topology *topology,
                   struct nf_arena *arena, struct nf_error *error)
{
    uint32_t count = topology->nodes.count;

    *racks = (struct nf_racks){topology, 0, NF_NEW(arena, uint32_t, count),
                               NF_NEW(arena, uint32_t, count)};
    for (uint32_t node = 0; node < count; node++) {
        if (owner_of(topology, node) == node)
            racks->nodes[racks->of[node] = racks->count++] = node;
    }
    for (uint32_t node = 0; node < count; node++)
        racks->of[node] = racks->of[owner_of(topology, node)];
    return (racks->count <= NF_RACKS_MAX ||
            nf_topo_fail(topology, 0, error,
                         "circuits are chosen for up to %d racks and other switches, not %u",
                         NF_RACKS_MAX, racks->count)) &&
           nf_topo_check_rates(topology, error);
}

uint64_t nf_racks_host_rate(const struct nf_racks *racks, uint32_t node)
{
    const struct nf_topology *topology = racks->topology;

    return racks->nodes[racks->of[node]] == node
               ? 0
               : nf_arc_rate(topology, topology->nodes.at[node].arcs.at[0]);
}

/* An island is a set of racks that wires connect. It is identified by one of them. */
static void find_islands(const struct nf_racks *racks, uint32_t *islands)
{
    const struct nf_topology *topology = racks->topology;

    for (uint32_t rack = 0; rack < racks->count; rack++)
        islands[rack] = rack;
    for (uint32_t i = 0; i < topology->links.count; i++) {
        const struct nf_topo_link *link = &topology->links.at[i];
        uint32_t kept = islands[racks->of[link->ends[0]]];
        uint32_t joined = islands[racks->of[link->ends[1]]];

        for (uint32_t rack = 0;
             kept != joined && link->cables > link->circuits && rack < racks->count; rack++)
            islands[rack] = islands[rack] == joined ? kept : islands[rack];
    }
}

/* A tree over c islands needs 2(c - 1) ports. Any other island with more than two ports can serve
 * as a hub. */
bool nf_racks_can_join(const struct nf_racks *racks, const nf_numbers *nodes,
                       struct nf_error *error)
{
    uint32_t islands[NF_RACKS_MAX];
    uint32_t ports[NF_RACKS_MAX] = {0};
    bool needed[NF_RACKS_MAX] = {0};
    uint32_t count = 0;
    uint32_t usable = 0;
    uint32_t portless = NF_NONE;

    find_islands(racks, islands);
    for (uint32_t rack = 0; rack < racks->count; rack++)
        ports[islands[rack]] += nf_rack_node(racks, rack)->optical_ports;
    for (uint32_t i = 0; i < nodes->count; i++) {
        uint32_t island = islands[racks->of[nodes->at[i]]];

        count += !needed[island];
        needed[island] = true;
        portless = ports[island] == 0 ? nodes->at[i] : portless;
    }
    for (uint32_t island = 0; island < racks->count; island++)
        usable += needed[island] ? ports[island] : (uint32_t)nf_max(ports[island], 2) - 2;
    if (count > 1 && portless != NF_NONE)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "no link leads from '%s' to an optical port, or to all the others",
                       nf_topo_name(racks->topology, portless));
    return count <= 1 || usable >= 2 * (count - 1) ||
           nf_fail(error, NETFOLD_ERR_INVALID,
                   "joining its %u racks at once takes %u optical ports, and there are %u", count,
                   2 * (count - 1), usable);
}
