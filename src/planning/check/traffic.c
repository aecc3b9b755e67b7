#include "planning/check/traffic.h"

#include <stdlib.h>
#include <string.h>

/* A distance counts hosts on the route in its upper half and hops in its lower, so that routes
 * through fewer hosts win. */
#define ONE_HOST (UINT64_C(1) << 32)
#define FAR UINT64_MAX

struct router {
    struct nf_arena arena;
    const struct nf_topology *topology;
    uint64_t *distances; /* Each node's distance from the goal. */
    uint32_t goal;
    double *amounts;
    nf_time *delays; /* The longest delay from the flow's source to each node. */
    nf_numbers frontier;
    nf_numbers choices;
};

static uint64_t step_onto(const struct router *router, uint32_t node)
{
    return 1 + (router->topology->nodes.at[node].is_switch ? 0 : ONE_HOST);
}

/* All traffic for a node with one link passes its neighbour. */
static uint32_t goal_for(const struct nf_topology *topology, uint32_t node)
{
    const nf_numbers *arcs = &topology->nodes.at[node].arcs;

    return arcs->count == 1 ? nf_arc_to(topology, arcs->at[0]) : node;
}

static void measure_from(struct router *router, uint32_t goal)
{
    const struct nf_topology *topology = router->topology;

    memset(router->distances, 0xff, topology->nodes.count * sizeof *router->distances);
    router->distances[router->goal = goal] = 0;
    router->frontier.count = 0;
    NF_PUSH(&router->arena, router->frontier, goal);
    for (uint32_t i = 0; i < router->frontier.count; i++) {
        uint32_t node = router->frontier.at[i];
        const nf_numbers *arcs = &topology->nodes.at[node].arcs;
        uint64_t further = router->distances[node] + step_onto(router, node);

        for (const uint32_t *arc = arcs->at; arc < arcs->at + arcs->count; arc++) {
            if (further < router->distances[nf_arc_to(topology, *arc)]) {
                router->distances[nf_arc_to(topology, *arc)] = further;
                NF_PUSH(&router->arena, router->frontier, nf_arc_to(topology, *arc));
            }
        }
    }
}

/* Puts the arcs that carry the traffic into `choices`. Returns how many were equally good. */
static uint32_t choose(struct router *router, uint32_t node, uint32_t destination)
{
    const struct nf_topology *topology = router->topology;
    const nf_numbers *arcs = &topology->nodes.at[node].arcs;
    nf_numbers *choices = &router->choices;

    choices->count = 0;
    for (const uint32_t *arc = arcs->at; arc < arcs->at + arcs->count; arc++) {
        uint32_t next = nf_arc_to(topology, *arc);

        if (router->distances[next] != FAR &&
            router->distances[next] + step_onto(router, next) == router->distances[node])
            NF_PUSH(&router->arena, *choices, *arc);
    }
    uint32_t count = choices->count;
    if (count < 2 || topology->routing == NF_ROUTING_ECMP)
        return count;
    uint64_t divisor = 1;
    for (uint32_t tier = topology->nodes.at[node].tier; tier > 1 && divisor <= destination; tier--)
        divisor *= count;
    choices->at[0] = choices->at[destination / divisor % count];
    choices->count = 1;
    return count;
}

static bool send(struct router *router, struct nf_traffic_flow demand, double *loads)
{
    const struct nf_topology *topology = router->topology;
    nf_time last_delay = 0;
    bool chose = false;

    if (router->goal != demand.to) {
        uint32_t last = topology->nodes.at[demand.to].arcs.at[0] ^ 1;

        loads[last] += demand.amount;
        last_delay = nf_arc_delay(topology, last);
    }
    router->delays[demand.from] = 0;
    router->frontier.count = 0;
    router->amounts[demand.from] = demand.amount;
    NF_PUSH(&router->arena, router->frontier, demand.from);
    for (uint32_t i = 0; i < router->frontier.count; i++) {
        uint32_t node = router->frontier.at[i];
        double amount = router->amounts[node];

        router->amounts[node] = 0;
        if (node == router->goal)
            continue;
        chose |= choose(router, node, demand.to) > 1;
        for (uint32_t j = 0; j < router->choices.count; j++) {
            uint32_t next = nf_arc_to(topology, router->choices.at[j]);
            nf_time delay = router->delays[node] + nf_arc_delay(topology, router->choices.at[j]);

            if (router->amounts[next] == 0)
                NF_PUSH(&router->arena, router->frontier, next);
            if (router->amounts[next] == 0 || delay > router->delays[next])
                router->delays[next] = delay;
            router->amounts[next] += amount / router->choices.count;
            loads[router->choices.at[j]] += amount / router->choices.count;
        }
    }
    if (demand.delay)
        *demand.delay += router->delays[router->goal] + last_delay;
    return chose;
}

static int by_goal(const void *first, const void *second, void *topology)
{
    uint32_t a = goal_for(topology, ((const struct nf_traffic_flow *)first)->to);
    uint32_t b = goal_for(topology, ((const struct nf_traffic_flow *)second)->to);

    return (a > b) - (a < b);
}

uint32_t nf_traffic_route(const struct nf_topology *topology, nf_traffic_flows *demands,
                          double *loads)
{
    struct router router = {.topology = topology, .goal = NF_NONE};
    uint32_t ambiguous = 0;

    router.distances = NF_NEW(&router.arena, uint64_t, topology->nodes.count);
    router.amounts = NF_NEW(&router.arena, double, topology->nodes.count);
    router.delays = NF_NEW(&router.arena, nf_time, topology->nodes.count);
    if (demands->count > 0)
        qsort_r(demands->at, demands->count, sizeof *demands->at, by_goal, (void *)topology);
    for (uint32_t i = 0; i < demands->count; i++) {
        uint32_t goal = goal_for(topology, demands->at[i].to);

        if (goal != router.goal)
            measure_from(&router, goal);
        ambiguous += send(&router, demands->at[i], loads);
    }
    nf_arena_free(&router.arena);
    return ambiguous;
}
