#include "planning/optics/fabric.h"

#include <math.h>

struct nf_fabric nf_fabric_make(const struct nf_racks *racks, bool aggregates,
                                struct nf_arena *arena)
{
    const struct nf_topology *topology = racks->topology;
    uint32_t count = racks->count;
    struct nf_fabric fabric = {racks,
                               count,
                               count * count,
                               .resources = count * count + topology->nodes.count + 2 * count,
                               .port_rates = NF_NEW(arena, double, count),
                               NF_TREES_IN_PASS};
    double *capacities = NF_NEW(arena, double, fabric.resources);

    fabric.ends = NF_NEW(arena, struct nf_pair, fabric.pairs);
    for (uint32_t a = 0; a < count; a++) {
        for (uint32_t b = 0; b < count; b++)
            fabric.ends[a * count + b] = (struct nf_pair){(uint16_t)a, (uint16_t)b};
    }
    fabric.available = (struct nf_free_capacity){NF_NEW(arena, uint16_t, count), capacities};
    for (const struct nf_topo_link *link = topology->links.at;
         link < topology->links.at + topology->links.count; link++) {
        if (racks->of[link->ends[0]] != racks->of[link->ends[1]])
            capacities[nf_pair_of(&fabric, racks->of[link->ends[0]], racks->of[link->ends[1]])] =
                (double)nf_link_wired_rate(topology, link);
    }
    for (uint32_t node = 0; node < topology->nodes.count; node++)
        capacities[fabric.pairs + node] = (double)nf_racks_host_rate(racks, node);
    for (uint32_t rack = 0; rack < count; rack++) {
        const struct nf_topo_node *node = nf_rack_node(racks, rack);

        fabric.available.ports[rack] = (uint16_t)node->optical_ports;
        fabric.port_rates[rack] = (double)node->optical_rate;
        if (!aggregates || !node->aggregates)
            continue;
        capacities[nf_rack_ingress(&fabric, rack)] =
            node->agg_rate ? (double)node->agg_rate : INFINITY;
        capacities[nf_rack_memory(&fabric, rack)] =
            node->agg_memory ? (double)node->agg_memory / nf_topo_bytes_for_rate(topology, 0)
                             : INFINITY;
    }
    return fabric;
}

double *nf_capacities_with(const struct nf_fabric *fabric, const struct nf_free_capacity *available,
                           const uint16_t *wiring, struct nf_arena *arena)
{
    double *capacities =
        nf_arena_copy(arena, available->capacities, fabric->resources, sizeof *capacities);

    for (uint32_t pair = 0; pair < fabric->pairs; pair++) {
        if (wiring[pair] > 0)
            capacities[pair] += wiring[pair] * nf_pair_rate(fabric, pair);
    }
    return capacities;
}

uint16_t *nf_ports_left(const struct nf_fabric *fabric, const uint16_t *ports,
                        const uint16_t *wiring, struct nf_arena *arena)
{
    uint16_t *left = nf_arena_copy(arena, ports, fabric->count, sizeof *left);

    for (uint32_t pair = 0; pair < fabric->pairs; pair++) {
        if (wiring[pair] > 0) {
            left[fabric->ends[pair].a] -= wiring[pair];
            left[fabric->ends[pair].b] -= wiring[pair];
        }
    }
    return left;
}

static double reach_of(const struct nf_fabric *fabric, uint32_t rack)
{
    double reach = fabric->available.ports[rack] * fabric->port_rates[rack];

    for (uint32_t other = 0; other < fabric->count; other++)
        reach += fabric->available.capacities[nf_pair_of(fabric, rack, other)];
    return reach;
}

struct nf_footprint nf_footprint_of(const struct nf_fabric *fabric, const nf_numbers *workers,
                                    struct nf_arena *arena)
{
    const struct nf_racks *racks = fabric->racks;
    struct nf_footprint footprint = {.workers = NF_NEW(arena, uint32_t, fabric->count),
                                     .host_rate = INFINITY};

    for (uint32_t i = 0; i < workers->count; i++) {
        uint32_t node = workers->at[i];

        if (footprint.workers[racks->of[node]]++ == 0)
            NF_PUSH(arena, footprint.racks, racks->of[node]);
        if (racks->nodes[racks->of[node]] == node)
            continue;
        NF_PUSH(arena, footprint.linked, node);
        footprint.host_rate =
            fmin(footprint.host_rate, fabric->available.capacities[fabric->pairs + node]);
    }
    footprint.ceiling = footprint.host_rate;
    for (uint32_t i = 0; footprint.racks.count > 1 && i < footprint.racks.count; i++)
        footprint.ceiling = fmin(footprint.ceiling, reach_of(fabric, footprint.racks.at[i]));
    return footprint;
}

void nf_tree_count_flows(const struct nf_footprint *footprint, const struct nf_rack_tree *tree,
                         uint32_t *edges, uint32_t *flows)
{
    uint32_t incoming[NF_RACKS_MAX];

    for (uint32_t i = 0; i < tree->count; i++)
        incoming[tree->branches[i].rack] = 0;
    for (uint32_t i = tree->count; i-- > 0;) {
        const struct nf_branch *branch = &tree->branches[i];

        flows[i] = branch->aggregates || footprint->workers[branch->rack] > 0
                       ? i > 0
                       : incoming[branch->rack];
        edges[i] = incoming[branch->rack] + flows[i];
        incoming[branch->parent] += flows[i];
    }
}

static void use(const struct nf_fabric *fabric, struct nf_share *share, uint32_t resource,
                double amount)
{
    if (isinf(fabric->available.capacities[resource]))
        return;
    share->uses.at[share->uses.count++] = (struct nf_use){resource, amount};
    share->hash += nf_mix(nf_mix(resource + 1) + (uint64_t)(amount * 0x1p32));
}

struct nf_share nf_share_of(const struct nf_fabric *fabric, const struct nf_footprint *footprint,
                            const struct nf_rack_tree *tree, struct nf_arena *arena)
{
    struct nf_share share = {
        {0, tree->count, nf_arena_copy(arena, tree->branches, tree->count, sizeof *tree->branches)},
        {NF_NEW(arena, struct nf_use, 3 * (size_t)tree->count + footprint->linked.count)}};
    uint32_t edges[NF_RACKS_MAX];
    uint32_t flows[NF_RACKS_MAX];
    double host_loads[NF_RACKS_MAX];

    nf_tree_count_flows(footprint, tree, edges, flows);
    for (uint32_t i = 0; i < tree->count; i++) {
        const struct nf_branch *branch = &tree->branches[i];
        uint32_t workers = footprint->workers[branch->rack];

        if (i > 0)
            use(fabric, &share, nf_pair_of(fabric, branch->rack, branch->parent), flows[i]);
        if (branch->aggregates) {
            use(fabric, &share, nf_rack_ingress(fabric, branch->rack), workers + edges[i]);
            use(fabric, &share, nf_rack_memory(fabric, branch->rack), 1);
        }
        host_loads[branch->rack] =
            branch->aggregates || workers == 0 ? 1 : nf_folding_load(workers, edges[i]);
    }
    for (uint32_t i = 0; i < footprint->linked.count; i++)
        use(fabric, &share, fabric->pairs + footprint->linked.at[i],
            host_loads[fabric->racks->of[footprint->linked.at[i]]]);
    return share;
}
