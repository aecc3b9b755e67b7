#include "planning/topo/routes.h"

#include <string.h>

#define HOST_COST 32768 /* Passing through a host costs as much as this many hops. */

struct nf_routes {
    const struct nf_topology *topology;
    struct nf_arena *arena;
    uint32_t **distances; /* Every node's distance to each anchor, computed on first use. */
    nf_numbers queue;
    double *waiting;   /* The traffic at each node, while it is being spread. */
    nf_time *arrivals; /* The delay up to each node, while a route is being timed. */
    nf_numbers next;
    nf_numbers walk;
    nf_hops hops;
};

struct nf_routes *nf_routes_create(const struct nf_topology *topology, struct nf_arena *arena)
{
    struct nf_routes *routes = NF_NEW(arena, struct nf_routes, 1);

    routes->topology = topology;
    routes->arena = arena;
    routes->distances = NF_NEW(arena, uint32_t *, topology->nodes.count);
    routes->waiting = NF_NEW(arena, double, topology->nodes.count);
    routes->arrivals = NF_NEW(arena, nf_time, topology->nodes.count);
    return routes;
}

uint32_t nf_routes_anchor(const struct nf_topology *topology, uint32_t node)
{
    const struct nf_topo_node *own = &topology->nodes.at[node];

    return !own->is_switch && own->arcs.count == 1 ? nf_arc_to(topology, own->arcs.at[0]) : node;
}

static uint32_t cost_of_entering(const struct nf_topology *topology, uint32_t node)
{
    return topology->nodes.at[node].is_switch ? 1 : 1 + HOST_COST;
}

/* A node is visited again if a shorter route to it is found, which happens only on a detour around
 * a host. */
static const uint32_t *distances_to(struct nf_routes *routes, uint32_t anchor)
{
    const struct nf_topology *topology = routes->topology;

    if (routes->distances[anchor])
        return routes->distances[anchor];
    uint32_t *distances = NF_NEW(routes->arena, uint32_t, topology->nodes.count);
    struct nf_arena arena = {0};
    nf_numbers queue = {0};

    memset(distances, 0xff, topology->nodes.count * sizeof *distances);
    distances[anchor] = 0;
    NF_PUSH(&arena, queue, anchor);
    for (uint32_t i = 0; i < queue.count; i++) {
        const nf_numbers *arcs = &topology->nodes.at[queue.at[i]].arcs;
        uint32_t distance = distances[queue.at[i]] + cost_of_entering(topology, queue.at[i]);

        for (uint32_t j = 0; j < arcs->count; j++) {
            uint32_t node = nf_arc_to(topology, arcs->at[j]);

            if (distance >= distances[node])
                continue;
            distances[node] = distance;
            if (topology->nodes.at[node].arcs.count > 1)
                NF_PUSH(&arena, queue, node);
        }
    }
    nf_arena_free(&arena);
    return routes->distances[anchor] = distances;
}

static nf_numbers *equal_arcs(struct nf_routes *routes, uint32_t from, uint32_t to)
{
    const struct nf_topology *topology = routes->topology;
    const nf_numbers *arcs = &topology->nodes.at[from].arcs;
    uint32_t anchor = nf_routes_anchor(topology, to);

    routes->next.count = 0;
    if (from == anchor) {
        NF_PUSH(routes->arena, routes->next, topology->nodes.at[to].arcs.at[0] ^ 1);
        return &routes->next;
    }
    const uint32_t *distances = distances_to(routes, anchor);
    for (uint32_t i = 0; distances[from] != NF_NONE && i < arcs->count; i++) {
        uint32_t node = nf_arc_to(topology, arcs->at[i]);

        if (distances[node] < distances[from] &&
            distances[node] + cost_of_entering(topology, node) == distances[from])
            NF_PUSH(routes->arena, routes->next, arcs->at[i]);
    }
    return &routes->next;
}

/* This follows d-mod-k routing in a fat-tree: each tier chooses by a different digit of the
 * destination's number. */
static uint32_t static_choice(const struct nf_topology *topology, uint32_t from, uint32_t to,
                              uint32_t choices)
{
    for (uint32_t tier = 1; choices > 1 && to > 0 && tier < topology->nodes.at[from].tier; tier++)
        to /= choices;
    return to % choices;
}

const nf_numbers *nf_routes_next(struct nf_routes *routes, uint32_t from, uint32_t to)
{
    nf_numbers *arcs = equal_arcs(routes, from, to);

    if (arcs->count > 1 && routes->topology->routing != NF_ROUTING_ECMP) {
        arcs->at[0] = arcs->at[static_choice(routes->topology, from, to, arcs->count)];
        arcs->count = 1;
    }
    return arcs;
}

/* Equally good routes have equally many hops, so all of a node's traffic has arrived before it is
 * visited. */
const nf_hops *nf_routes_spread(struct nf_routes *routes, uint32_t from, uint32_t to)
{
    routes->hops.count = routes->queue.count = 0;
    routes->waiting[from] = 1;
    NF_PUSH(routes->arena, routes->queue, from);
    for (uint32_t i = 0; i < routes->queue.count; i++) {
        uint32_t node = routes->queue.at[i];
        double traffic = routes->waiting[node];

        routes->waiting[node] = 0;
        if (node == to)
            break;
        const nf_numbers *arcs = nf_routes_next(routes, node, to);
        for (uint32_t j = 0; j < arcs->count; j++) {
            uint32_t next = nf_arc_to(routes->topology, arcs->at[j]);

            if (routes->waiting[next] == 0)
                NF_PUSH(routes->arena, routes->queue, next);
            routes->waiting[next] += traffic / arcs->count;
            NF_PUSH(routes->arena, routes->hops,
                    (struct nf_hop){arcs->at[j], traffic / arcs->count});
        }
    }
    return &routes->hops;
}

nf_time nf_routes_delay(struct nf_routes *routes, uint32_t from, uint32_t to)
{
    const struct nf_topology *topology = routes->topology;
    const nf_hops *hops = nf_routes_spread(routes, from, to);
    nf_time *arrivals = routes->arrivals;

    for (uint32_t i = 0; i < hops->count; i++) {
        uint32_t arc = hops->at[i].arc;
        nf_time *arrival = &arrivals[nf_arc_to(topology, arc)];

        *arrival =
            nf_max(*arrival, arrivals[nf_arc_from(topology, arc)] + nf_arc_delay(topology, arc));
    }
    nf_time delay = arrivals[to];
    for (uint32_t i = 0; i < hops->count; i++)
        arrivals[nf_arc_to(topology, hops->at[i].arc)] = 0;
    return delay;
}

const nf_numbers *nf_routes_walk(struct nf_routes *routes, uint32_t from, uint32_t to,
                                 uint64_t flow)
{
    routes->walk.count = 0;
    while (from != to) {
        const nf_numbers *arcs = equal_arcs(routes, from, to);

        if (arcs->count == 0)
            break;
        uint32_t arc = arcs->at[flow ? nf_mix(nf_mix(flow) + from) % arcs->count
                                     : static_choice(routes->topology, from, to, arcs->count)];
        NF_PUSH(routes->arena, routes->walk, arc);
        from = nf_arc_to(routes->topology, arc);
    }
    return &routes->walk;
}
