#include "tools/sim/site.h"

#include "plan/deploy.h"
#include "plan/limits.h"
#include "planning/topo/routes.h"

#include <math.h>

#define IPV4_AND_UDP 28
#define IPV6_AND_UDP 48
#define HOST_DELAY (5 * NF_MICROSECOND)
#define HOP_DELAY NF_MICROSECOND

struct nf_sim_site nf_sim_site(const struct nf_topology *topology, const struct nf_topo_job *job,
                               const struct nf_audited_job *audited, struct nf_arena *arena)
{
    struct nf_sim_site site = {topology, audited ? &audited->stored : NULL,
                               .ranks = job->workers.count};
    nf_numbers aggregators =
        audited ? (nf_numbers){audited->nodes + site.ranks, audited->stored.nodes - site.ranks}
                : nf_topo_aggregators(topology, job, arena);

    for (uint32_t i = 0; i < site.ranks; i++)
        NF_PUSH(arena, site.nodes, job->workers.at[i]);
    for (uint32_t i = 0; i < nf_min(aggregators.count, audited ? UINT32_MAX : NF_LANES_MAX); i++)
        NF_PUSH(arena, site.nodes, aggregators.at[i]);
    site.arc_bytes = NF_NEW(arena, uint64_t, 2 * (size_t)topology->links.count);
    return site;
}

struct nf_scenario nf_sim_site_scenario(struct nf_sim_site *site, uint64_t bytes,
                                        uint32_t operations)
{
    const struct nf_conditions *conditions = &site->topology->conditions;
    uint64_t payload =
        conditions->mtu - (conditions->ipv6 ? IPV6_AND_UDP : IPV4_AND_UDP) - NF_HEADER_SIZE;

    return (struct nf_scenario){
        .site = site,
        .ranks = site->ranks,
        .aggregators = site->nodes.count - site->ranks,
        .flows = 1,
        .measures = !site->planned,
        .block = (uint32_t)nf_min(payload / NF_BLOCK_ALIGN * NF_BLOCK_ALIGN, NF_BLOCK_MAX),
        .first_sequence = NF_FIRST_SEQUENCE,
        .links = {.queue = conditions->queue, .delay = HOST_DELAY},
        .operations = operations,
        .depth = 1,
        .bytes = bytes,
        .uniform = true,
    };
}

bool nf_sim_site_plan(const struct nf_scenario *scenario, struct nf_plan *plan,
                      struct nf_error *error)
{
    struct nf_sim_site *site = scenario->site;
    struct nf_tree_options wishes = {.measures = scenario->measures, .flows = scenario->flows};
    struct nf_arena arena = {0};
    uint32_t *workers = NF_NEW(&arena, uint32_t, plan->ranks);

    for (uint32_t rank = 0; rank < plan->ranks; rank++)
        workers[rank] = rank;
    bool ok = site->planned
                  ? nf_plan_deploy(plan, site->planned, workers, &wishes, site->origins, error)
                  : nf_plan_make_trees(plan, &wishes, error);
    nf_arena_free(&arena);
    if (!ok || !nf_plan_set_limits(plan, NF_FLOWS_MAX, UINT32_MAX, error))
        return false;
    for (uint32_t host = plan->ranks; host < plan->hosts; host++) {
        uint64_t memory = site->topology->nodes.at[site->nodes.at[host]].agg_memory;

        nf_plan_fit_memory(plan, host, memory ? memory : NF_JOB_MEMORY_DEFAULT);
    }
    return true;
}

/* ---- Paths ---- */

struct layer {
    const struct nf_sim_site *site;
    struct nf_sim_network *network;
    struct nf_routes *routes;
};

/* The plan's own route for an edge, if it has one and the edge is still the plan's. */
static const json_t *route_of(const struct layer *layer, uint32_t lane, uint32_t child)
{
    const struct nf_stored_job *planned = layer->site->planned;
    const struct nf_stored_tree *tree =
        planned ? &planned->trees[layer->site->origins[lane]] : NULL;

    return tree && tree->parents[child] == layer->network->plan->lanes[lane].parents[child]
               ? json_object_get(tree->routes, nf_stored_name(planned, child))
               : NULL;
}

static void follow_route(struct layer *layer, const json_t *route, uint32_t from, uint32_t to,
                         bool backwards)
{
    const struct nf_topology *topology = layer->site->topology;
    size_t count = json_array_size(route);

    for (size_t i = 0; i <= count; i++) {
        const json_t *name =
            i < count ? json_array_get(route, backwards ? count - 1 - i : i) : NULL;
        uint32_t next = name ? nf_topo_find(topology, json_string_value(name)) : to;

        NF_PUSH(&layer->network->arena, layer->network->hops,
                nf_topo_find_arc(topology, from, next));
        from = next;
    }
}

static void lay_path(struct layer *layer, uint32_t lane, uint32_t child, bool downwards)
{
    const struct nf_topology *topology = layer->site->topology;
    struct nf_sim_network *network = layer->network;
    struct nf_sim_path *path = nf_sim_path_of(network, lane, child, downwards);
    uint32_t ends[] = {layer->site->nodes.at[child],
                       layer->site->nodes.at[network->plan->lanes[lane].parents[child]]};
    uint64_t flow = topology->routing == NF_ROUTING_ECMP ? nf_random(&network->random) | 1 : 0;
    const json_t *route = route_of(layer, lane, child);
    const nf_numbers *arcs = nf_routes_walk(layer->routes, ends[downwards], ends[!downwards], flow);

    path->first = network->hops.count;
    if (route)
        follow_route(layer, route, ends[downwards], ends[!downwards], downwards);
    for (uint32_t i = 0; !route && i < arcs->count; i++)
        NF_PUSH(&network->arena, network->hops, arcs->at[i]);
    uint32_t links = network->hops.count - path->first;
    if (topology->nodes.at[ends[!downwards]].agg_rate > 0)
        NF_PUSH(&network->arena, network->hops, 2 * topology->links.count + ends[!downwards]);
    path->count = network->hops.count - path->first;
    path->loss = 1 - pow(1 - topology->conditions.loss, links);
    path->delay = HOST_DELAY + links * (HOP_DELAY + topology->conditions.delay);
}

void nf_sim_site_lay(const struct nf_sim_site *site, struct nf_sim_network *network)
{
    const struct nf_topology *topology = site->topology;
    const struct nf_plan *plan = network->plan;
    struct layer layer = {site, network, nf_routes_create(topology, &network->arena)};
    uint32_t arcs = 2 * topology->links.count;

    network->paths =
        NF_NEW(&network->arena, struct nf_sim_path, 2 * (size_t)plan->lane_count * plan->hosts);
    network->queues = NF_NEW(&network->arena, struct nf_sim_queue, arcs + topology->nodes.count);
    for (uint32_t arc = 0; arc < arcs; arc++)
        network->queues[arc].rate = nf_arc_rate(topology, arc);
    for (uint32_t node = 0; node < topology->nodes.count; node++)
        network->queues[arcs + node].rate = topology->nodes.at[node].agg_rate;
    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        for (uint32_t i = 0; i < 2 * plan->hosts; i++) {
            if (plan->lanes[lane].parents[i / 2] < plan->hosts)
                lay_path(&layer, lane, i / 2, i % 2);
        }
    }
}
