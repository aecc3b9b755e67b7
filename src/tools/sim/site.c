#include "tools/sim/site.h"

#include "plan/deploy.h"

#include <math.h>
#include <stdlib.h>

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
    site.routes = nf_routes_create(topology, arena);
    site.has_delays = nf_topo_has_delays(topology) || topology->conditions.delay > 0;
    return site;
}

struct nf_scenario nf_sim_site_scenario(struct nf_sim_site *site, uint64_t bytes,
                                        uint32_t operations)
{
    const struct nf_conditions *conditions = &site->topology->conditions;
    uint64_t payload =
        conditions->mtu - (conditions->ipv6 ? IPV6_AND_UDP : IPV4_AND_UDP) - NF_OVERHEAD;

    return (struct nf_scenario){
        .site = site,
        .ranks = site->ranks,
        .aggregators = site->nodes.count - site->ranks,
        .flows = 1,
        .measures = !site->planned,
        .block = (uint32_t)nf_min(payload / NF_BLOCK_ALIGN * NF_BLOCK_ALIGN, NF_BLOCK_MAX),
        .first_sequence = NF_FIRST_SEQUENCE,
        .links = {.queue = conditions->queue,
                  .delay = HOST_DELAY,
                  .police_rate = conditions->police_rate,
                  .police_burst = conditions->police_burst},
        .operations = operations,
        .depth = 1,
        .bytes = bytes,
        .uniform = true,
        .modes.compress = NF_COMPRESS_OFF, /* Its rates are to be those of any data. */
    };
}

bool nf_sim_site_make_trees(struct nf_sim_site *site, struct nf_plan *plan,
                            const struct nf_tree_options *options, struct nf_error *error)
{
    if (!site->planned)
        return nf_plan_make_trees(plan, options, error);
    uint32_t *workers = nf_need(calloc(plan->ranks, sizeof *workers));
    for (uint32_t rank = 0; rank < plan->ranks; rank++)
        workers[rank] = rank;
    bool ok = nf_plan_deploy(plan, site->planned, workers, options, site->origins, error);
    free(workers);
    return ok;
}

uint64_t nf_sim_site_memory(const struct nf_sim_site *site, uint32_t host)
{
    return site->topology->nodes.at[site->nodes.at[host]].agg_memory;
}

/* ---- Paths ---- */

static nf_time delay_of(const struct nf_topology *topology, uint32_t arc)
{
    return nf_arc_delay(topology, arc) + topology->conditions.delay;
}

nf_time nf_sim_site_delay(const struct nf_sim_site *site, uint32_t from, uint32_t to)
{
    nf_time delay = 0;

    if (!site || !site->has_delays)
        return 0;
    const nf_numbers *arcs =
        nf_routes_walk(site->routes, site->nodes.at[from], site->nodes.at[to], 0);
    for (uint32_t i = 0; i < arcs->count; i++)
        delay += delay_of(site->topology, arcs->at[i]);
    return delay;
}

struct layout {
    struct nf_sim_router router;
    const struct nf_sim_site *site;
    struct nf_sim_network *network;
    const struct nf_plan *plan;
    struct nf_sim_path *edges;   /* For each lane and host: to its parent, and back. */
    struct nf_sim_path **others; /* For each pair of hosts, once it is needed. */
};

static struct nf_sim_path *paths_of(const struct layout *layout, uint32_t lane, uint32_t child)
{
    return &layout->edges[2 * ((size_t)lane * layout->plan->participants + child)];
}

/* The plan's own route for an edge, if it has one and the edge is still the plan's. */
static const json_t *route_of(const struct layout *layout, uint32_t lane, uint32_t child)
{
    const struct nf_stored_job *planned = layout->site->planned;
    const struct nf_stored_tree *tree =
        planned ? &planned->trees[layout->site->origins[lane]] : NULL;

    return tree && tree->parents[child] == layout->plan->lanes[lane].parents[child]
               ? json_object_get(tree->routes, nf_stored_name(planned, child))
               : NULL;
}

static void follow_route(struct layout *layout, const json_t *route, uint32_t from, uint32_t to,
                         bool backwards)
{
    const struct nf_topology *topology = layout->site->topology;
    size_t count = json_array_size(route);

    for (size_t i = 0; i <= count; i++) {
        const json_t *name =
            i < count ? json_array_get(route, backwards ? count - 1 - i : i) : NULL;
        uint32_t next = name ? nf_topo_find(topology, json_string_value(name)) : to;

        NF_PUSH(&layout->network->arena, layout->network->hops,
                nf_topo_find_arc(topology, from, next));
        from = next;
    }
}

/* `route` may be NULL. It leads from the child to the parent. */
static struct nf_sim_path lay_path(struct layout *layout, uint32_t from_host, uint32_t to_host,
                                   const json_t *route, bool downwards)
{
    const struct nf_topology *topology = layout->site->topology;
    struct nf_sim_network *network = layout->network;
    uint32_t from = layout->site->nodes.at[from_host];
    uint32_t to = layout->site->nodes.at[to_host];
    uint64_t flow = topology->routing == NF_ROUTING_ECMP ? nf_random(&network->random) | 1 : 0;
    const nf_numbers *arcs = nf_routes_walk(layout->site->routes, from, to, flow);
    uint32_t first = network->hops.count;

    if (route)
        follow_route(layout, route, from, to, downwards);
    for (uint32_t i = 0; !route && i < arcs->count; i++)
        NF_PUSH(&network->arena, network->hops, arcs->at[i]);
    uint32_t links = network->hops.count - first;
    if (topology->nodes.at[to].agg_rate > 0)
        NF_PUSH(&network->arena, network->hops, 2 * topology->links.count + to);
    return (struct nf_sim_path){first, network->hops.count - first,
                                1 - pow(1 - topology->conditions.loss, links),
                                HOST_DELAY + links * HOP_DELAY};
}

static void lay_edge(struct layout *layout, uint32_t lane, uint32_t child)
{
    struct nf_sim_path *paths = paths_of(layout, lane, child);
    uint32_t parent = layout->plan->lanes[lane].parents[child];

    paths[0] = lay_path(layout, child, parent, route_of(layout, lane, child), false);
    paths[1] = lay_path(layout, parent, child, route_of(layout, lane, child), true);
}

/* Only a failover or a later plan has edges that the first plan lacks. */
static const struct nf_sim_path *find_path(struct nf_sim_router *router, uint32_t lane,
                                           uint32_t from, uint32_t to)
{
    struct layout *layout = NF_CONTAINER(router, struct layout, router);
    const struct nf_plan *plan = layout->plan;

    if (lane < plan->lane_count && plan->lanes[lane].parents[to] == from)
        return paths_of(layout, lane, to) + 1;
    if (lane < plan->lane_count && plan->lanes[lane].parents[from] == to)
        return paths_of(layout, lane, from);
    if (!layout->others[from])
        layout->others[from] =
            NF_NEW(&layout->network->arena, struct nf_sim_path, plan->participants);
    if (layout->others[from][to].delay == 0)
        layout->others[from][to] = lay_path(layout, from, to, NULL, false);
    return &layout->others[from][to];
}

void nf_sim_site_lay(const struct nf_sim_site *site, struct nf_sim_network *network,
                     const struct nf_plan *plan)
{
    const struct nf_topology *topology = site->topology;
    struct nf_arena *arena = &network->arena;
    struct layout *layout = NF_NEW(arena, struct layout, 1);
    uint32_t arcs = 2 * topology->links.count;

    *layout = (struct layout){{find_path}, site, network, plan};
    layout->edges =
        NF_NEW(arena, struct nf_sim_path, 2 * (size_t)plan->lane_count * plan->participants);
    layout->others = NF_NEW(arena, struct nf_sim_path *, plan->participants);
    network->router = &layout->router;
    network->queues = NF_NEW(arena, struct nf_sim_queue, arcs + topology->nodes.count);
    for (uint32_t arc = 0; arc < arcs; arc++) {
        network->queues[arc].rate = nf_arc_rate(topology, arc);
        network->queues[arc].delay = delay_of(topology, arc);
        network->queues[arc].is_policed = true;
    }
    for (uint32_t node = 0; node < topology->nodes.count; node++)
        network->queues[arcs + node].rate = topology->nodes.at[node].agg_rate;
    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        for (uint32_t child = 0; child < plan->participants; child++) {
            if (plan->lanes[lane].parents[child] < plan->participants)
                lay_edge(layout, lane, child);
        }
    }
}
