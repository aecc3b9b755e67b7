#include "planning/planner/grow.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define OPENINGS_MAX 3 /* aggregators that one worker brings in, one above the other */
#define LOOKS_MAX 4    /* aggregators whose own way to the tree is looked for, in a large graph */
#define PASSES_MAX 4
#define FULLNESS_MAX 1e4 /* its 64th power is still a number */
/* What each level makes an edge dearer by. With fixed prices it may only break ties. */
#define DEPTH_COST 0.02
#define DEPTH_TIE 1e-9

struct grower {
    struct nf_graph *graph;
    const struct nf_growth *growth;
    uint32_t *parents;
    uint32_t *edges; /* each agent's to its parent */
    uint32_t *children;
    bool *members;    /* in the tree, or in a branch that is about to be */
    int64_t room;     /* for children, at all members together */
    uint32_t waiting; /* workers that are no members yet */
};

struct choice {
    uint32_t edge;
    double cost;
};

static const struct choice no_choice = {NF_NONE, INFINITY};

/* ---- Prices ---- */

static double power_of(const struct nf_tariff *tariff, double fullness)
{
    fullness = fullness < FULLNESS_MAX ? fullness : FULLNESS_MAX;
    for (unsigned i = 0; i < tariff->squarings; i++)
        fullness *= fullness;
    return fullness;
}

static void update_price(const struct nf_problem *problem, const struct nf_tariff *tariff,
                         uint32_t resource)
{
    double capacity = problem->capacities[resource];
    double load = tariff->loads[resource];

    if (capacity > 0)
        tariff->prices[resource] =
            power_of(tariff, (load + tariff->rate) / capacity) -
            (load < FULLNESS_MAX * capacity ? power_of(tariff, load / capacity) : 0) + 1e-200;
}

void nf_tariff_update(struct nf_problem *problem, const struct nf_tariff *tariff)
{
    for (uint32_t i = 0; i < problem->resources; i++)
        update_price(problem, tariff, i);
    problem->steps += 4 * (uint64_t)problem->resources;
}

static void charge(const struct grower *grower, uint32_t edge, double sign)
{
    const struct nf_tariff *tariff = &grower->growth->tariff;
    nf_uses uses = nf_graph_uses(grower->graph, edge);

    if (!tariff->loads)
        return;
    nf_uses_add(&uses, sign * tariff->rate, tariff->loads);
    for (uint32_t i = 0; i < uses.count; i++)
        update_price(grower->graph->problem, tariff, uses.at[i].resource);
    grower->graph->problem->steps += 8 * (uint64_t)uses.count;
}

static double cost_of(const struct grower *grower, uint32_t edge)
{
    return nf_graph_cost(grower->graph, edge, grower->growth->tariff.prices);
}

/* ---- The tree ---- */

static void set_member(struct grower *grower, uint32_t agent, bool member)
{
    if (grower->members[agent] == member)
        return;
    grower->members[agent] = member;
    grower->room += (member ? 1 : -1) * (int64_t)grower->graph->rooms[agent];
    grower->waiting -= agent < grower->graph->workers;
}

static void hang(struct grower *grower, uint32_t child, uint32_t edge)
{
    uint32_t parent = grower->graph->edges.at[edge].parent;

    set_member(grower, child, true);
    set_member(grower, parent, true);
    grower->parents[child] = parent;
    grower->edges[child] = edge;
    grower->children[parent]++;
    grower->room--;
    charge(grower, edge, 1);
}

static void unhang(struct grower *grower, uint32_t child)
{
    grower->children[grower->parents[child]]--;
    grower->room++;
    grower->parents[child] = NF_NONE;
    charge(grower, grower->edges[child], -1);
}

static bool is_idle(const struct grower *grower, uint32_t agent)
{
    return agent >= grower->graph->workers && agent != grower->growth->root &&
           grower->children[agent] == 0;
}

static void prune(struct grower *grower, uint32_t agent)
{
    while (is_idle(grower, agent)) {
        uint32_t parent = grower->parents[agent];

        unhang(grower, agent);
        set_member(grower, agent, false);
        agent = parent;
    }
}

/* NF_NONE in a branch that hangs nowhere. */
static uint32_t depth_of(const struct grower *grower, uint32_t agent)
{
    uint32_t depth = 0;

    for (; grower->parents[agent] != NF_NONE; depth++)
        agent = grower->parents[agent];
    grower->graph->problem->steps += depth;
    return agent == grower->growth->root ? depth : NF_NONE;
}

static bool has_room(const struct grower *grower, uint32_t agent)
{
    return grower->members[agent] && grower->children[agent] < grower->graph->rooms[agent];
}

/* ---- Choosing a parent ---- */

/* An edge to a member, unless it costs `most` or more. A relay that has just lost its only child
 * costs its own edge too. */
static struct choice weigh(const struct grower *grower, uint32_t edge, double most)
{
    uint32_t parent = grower->graph->edges.at[edge].parent;
    double cost = cost_of(grower, edge);
    uint32_t depth = cost < most ? depth_of(grower, parent) : NF_NONE;

    if (depth == NF_NONE)
        return no_choice;
    cost += is_idle(grower, parent) ? cost_of(grower, grower->edges[parent]) : 0;
    return (struct choice){
        edge, cost * (1 + depth * (grower->growth->tariff.loads ? DEPTH_COST : DEPTH_TIE))};
}

static struct choice cheapest_member(const struct grower *grower, uint32_t child,
                                     struct choice best)
{
    const struct nf_graph *graph = grower->graph;

    for (uint32_t edge = graph->first[child]; edge < graph->first[child + 1]; edge++) {
        if (!has_room(grower, graph->edges.at[edge].parent))
            continue;
        struct choice choice = weigh(grower, edge, best.cost);
        best = choice.cost < best.cost ? choice : best;
    }
    graph->problem->steps += 4 * (uint64_t)(graph->first[child + 1] - graph->first[child]);
    return best;
}

static struct choice cheapest_opening(const struct grower *grower, uint32_t child, double opening,
                                      struct choice best)
{
    const struct nf_graph *graph = grower->graph;
    uint32_t looks = graph->complete ? graph->agents : LOOKS_MAX;

    for (uint32_t edge = graph->first[child]; looks > 0 && edge < graph->first[child + 1]; edge++) {
        uint32_t parent = graph->edges.at[edge].parent;
        bool closed = parent >= graph->workers && !grower->members[parent];
        double cost = closed ? cost_of(grower, edge) : INFINITY;

        if (cost >= best.cost)
            continue;
        looks--;
        double onward = cheapest_member(grower, parent, no_choice).cost;
        cost += opening * (onward < INFINITY ? onward : fmin(best.cost, 4 * cost));
        if (cost < best.cost)
            best = (struct choice){edge, cost};
    }
    return best;
}

/* For a child without a usable edge: any member with room, else any that folds, else any
 * aggregator at all. */
static uint32_t last_resort(struct grower *grower, uint32_t child)
{
    struct nf_graph *graph = grower->graph;
    uint64_t start = nf_random(grower->growth->random);
    bool leaf = grower->graph->rooms[child] <= 1;
    uint64_t agents = graph->agents;

    for (uint64_t i = 0; agents > 0 && i < 3 * agents; i++) {
        uint32_t parent = (uint32_t)((start % agents + i) % agents);
        uint32_t room = grower->graph->rooms[parent];
        bool fits = i < graph->agents ? has_room(grower, parent) && (room > 1 || !leaf)
                    : i < 2 * (uint64_t)graph->agents ? grower->members[parent] && room > 1
                                                      : room > 1;

        if (fits && parent != child &&
            (!grower->members[parent] || depth_of(grower, parent) != NF_NONE))
            return nf_graph_edge(graph, child, parent);
    }
    return NF_NONE;
}

/* Hangs a branch in the tree, by `best` unless there is a cheaper edge. A leaf does not take the
 * last free place from those still to come. */
static void attach(struct grower *grower, uint32_t child, double opening, struct choice best)
{
    for (int openings = 0; grower->parents[child] == NF_NONE && child != grower->growth->root;) {
        if (grower->room > 1 || grower->waiting <= 1 || grower->graph->rooms[child] > 0)
            best = cheapest_member(grower, child, best);
        set_member(grower, child, true);
        if (openings++ < OPENINGS_MAX)
            best = cheapest_opening(grower, child, opening, best);
        hang(grower, child, best.edge != NF_NONE ? best.edge : last_resort(grower, child));
        child = grower->parents[child];
        best = no_choice;
    }
}

static bool improve(struct grower *grower)
{
    bool moved = false;

    for (uint32_t agent = 0; agent < grower->graph->agents; agent++) {
        uint32_t parent = grower->parents[agent];
        uint32_t edge = grower->edges[agent];

        if (parent == NF_NONE)
            continue;
        unhang(grower, agent);
        attach(grower, agent, 1, weigh(grower, edge, INFINITY));
        moved |= grower->parents[agent] != parent;
        prune(grower, parent);
    }
    return moved;
}

/* ---- Starting ---- */

/* Outwards from the root, so that a worker's neighbours are there before it; within a rack, in any
 * order. */
static void attach_workers(struct grower *grower, struct nf_arena *arena)
{
    const struct nf_graph *graph = grower->graph;
    const struct nf_topology *topology = graph->problem->topology;
    const uint32_t *nodes = graph->task->agents.at;
    nf_numbers order = nf_topo_survey(topology, &nodes[grower->growth->root], 1, arena).order;
    uint64_t *places = NF_NEW(arena, uint64_t, topology->nodes.count);
    uint64_t *keys = NF_NEW(arena, uint64_t, graph->workers);

    for (uint32_t i = 0; i < order.count; i++)
        places[order.at[i]] = i;
    for (uint32_t worker = 0; worker < graph->workers; worker++)
        keys[worker] = places[nf_routes_anchor(topology, nodes[worker])] << 40 |
                       nf_draw_below(grower->growth->random, 1 << 20) << 20 | worker;
    qsort(keys, graph->workers, sizeof *keys, nf_compare_numbers);
    for (uint32_t i = 0; i < graph->workers; i++)
        attach(grower, (uint32_t)(keys[i] % (1 << 20)), grower->growth->opening, no_choice);
    graph->problem->steps += 4 * (uint64_t)topology->links.count;
}

/* Where the tree to start from is too wide, the extra branches find other parents. */
static void take_start(struct grower *grower)
{
    struct nf_graph *graph = grower->graph;
    const uint32_t *start = grower->growth->start;

    for (uint32_t agent = 0; agent < graph->agents; agent++) {
        if (start[agent] == NF_NONE)
            continue;
        set_member(grower, agent, true);
        if (grower->children[start[agent]] < grower->graph->rooms[start[agent]])
            hang(grower, agent, nf_graph_edge(graph, agent, start[agent]));
    }
    for (uint32_t agent = 0; agent < graph->agents; agent++) {
        if (grower->members[agent])
            attach(grower, agent, 1, no_choice);
    }
}

uint32_t *nf_grow(struct nf_graph *graph, const struct nf_growth *growth, struct nf_arena *arena)
{
    struct nf_arena scratch = {0};
    struct grower grower = {
        graph,
        growth,
        .parents = NF_NEW(arena, uint32_t, graph->agents),
        .edges = NF_NEW(&scratch, uint32_t, graph->agents),
        .children = NF_NEW(&scratch, uint32_t, graph->agents),
        .members = NF_NEW(&scratch, bool, graph->agents),
        .waiting = graph->workers,
    };

    memset(grower.parents, 0xff, graph->agents * sizeof *grower.parents);
    set_member(&grower, growth->root, true);
    if (growth->start)
        take_start(&grower);
    else
        attach_workers(&grower, &scratch);
    for (int pass = 0; pass < PASSES_MAX && improve(&grower);)
        pass++;
    for (uint32_t agent = 0; agent < graph->agents; agent++) {
        if (grower.parents[agent] != NF_NONE)
            charge(&grower, grower.edges[agent], -1);
    }
    nf_arena_free(&scratch);
    return grower.parents;
}
