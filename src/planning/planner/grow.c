#include "planning/planner/grow.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define OPENINGS_MAX 3 /* The most aggregators that one worker may add, one above the other. */
/* In a large graph, the most aggregators whose own path to the tree is evaluated. */
#define LOOKS_MAX 4
#define PASSES_MAX 4
#define FULLNESS_MAX 1e4 /* The 64th power of this is still finite. */
/* Each level of depth makes an edge this much dearer. With fixed prices, depth may only break
 * ties. */
#define DEPTH_COST 0.02
#define DEPTH_TIE 1e-9

struct grower {
    struct nf_graph *graph;
    const struct nf_growth *growth;
    uint32_t *parents;
    uint32_t *edges; /* Each participant's edge to its parent. */
    uint32_t *children;
    bool *members;    /* Whether each is in the tree, or in a branch that is being attached. */
    int64_t room;     /* How many more children all the members together can take. */
    uint32_t waiting; /* The number of workers that are not members yet. */
};

struct choice {
    uint32_t edge;
    double cost;
};

static const struct choice no_choice = {NF_NONE, INFINITY};

/* ---- Prices ---- */

static double power_of(const struct nf_pricing *pricing, double fullness)
{
    fullness = fullness < FULLNESS_MAX ? fullness : FULLNESS_MAX;
    for (unsigned i = 0; i < pricing->squarings; i++)
        fullness *= fullness;
    return fullness;
}

static void update_price(const struct nf_problem *problem, const struct nf_pricing *pricing,
                         uint32_t resource)
{
    double capacity = problem->capacities[resource];
    double load = pricing->loads[resource];

    if (capacity > 0)
        pricing->prices[resource] =
            power_of(pricing, (load + pricing->rate) / capacity) -
            (load < FULLNESS_MAX * capacity ? power_of(pricing, load / capacity) : 0) + 1e-200;
}

void nf_pricing_update(struct nf_problem *problem, const struct nf_pricing *pricing)
{
    for (uint32_t i = 0; i < problem->resources; i++)
        update_price(problem, pricing, i);
    problem->steps += 4 * (uint64_t)problem->resources;
}

static void charge(const struct grower *grower, uint32_t edge, double sign)
{
    const struct nf_pricing *pricing = &grower->growth->pricing;
    nf_uses uses = nf_graph_uses(grower->graph, edge);

    if (!pricing->loads)
        return;
    nf_uses_add(&uses, sign * pricing->rate, pricing->loads);
    for (uint32_t i = 0; i < uses.count; i++)
        update_price(grower->graph->problem, pricing, uses.at[i].resource);
    grower->graph->problem->steps += 8 * (uint64_t)uses.count;
}

static double cost_of(const struct grower *grower, uint32_t edge)
{
    double delay = (double)grower->graph->edges.at[edge].round_trip;

    return nf_graph_cost(grower->graph, edge, grower->growth->pricing.prices) *
           (1 + grower->growth->delay_cost * delay);
}

/* ---- The tree ---- */

static void set_member(struct grower *grower, uint32_t participant, bool member)
{
    if (grower->members[participant] == member)
        return;
    grower->members[participant] = member;
    grower->room += (member ? 1 : -1) * (int64_t)grower->graph->children_max[participant];
    grower->waiting -= participant < grower->graph->workers;
}

static void link_child(struct grower *grower, uint32_t child, uint32_t edge)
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

static void unlink_child(struct grower *grower, uint32_t child)
{
    grower->children[grower->parents[child]]--;
    grower->room++;
    grower->parents[child] = NF_NONE;
    charge(grower, grower->edges[child], -1);
}

static bool is_idle(const struct grower *grower, uint32_t participant)
{
    return participant >= grower->graph->workers && participant != grower->growth->root &&
           grower->children[participant] == 0;
}

static void prune(struct grower *grower, uint32_t participant)
{
    while (is_idle(grower, participant)) {
        uint32_t parent = grower->parents[participant];

        unlink_child(grower, participant);
        set_member(grower, participant, false);
        participant = parent;
    }
}

/* Returns NF_NONE in a branch that is not attached to the tree. */
static uint32_t depth_of(const struct grower *grower, uint32_t participant)
{
    uint32_t depth = 0;

    for (; grower->parents[participant] != NF_NONE; depth++)
        participant = grower->parents[participant];
    grower->graph->problem->steps += depth;
    return participant == grower->growth->root ? depth : NF_NONE;
}

static bool has_room(const struct grower *grower, uint32_t participant)
{
    return grower->members[participant] &&
           grower->children[participant] < grower->graph->children_max[participant];
}

/* ---- Choosing a parent ---- */

/* Prices an edge to a member, and rejects it if it costs `most` or more. If the parent is a relay
 * that has just lost its only child, the relay's own edge is included. */
static struct choice weigh(const struct grower *grower, uint32_t edge, double most)
{
    uint32_t parent = grower->graph->edges.at[edge].parent;
    double cost = cost_of(grower, edge);
    uint32_t depth = cost < most ? depth_of(grower, parent) : NF_NONE;

    if (depth == NF_NONE)
        return no_choice;
    cost += is_idle(grower, parent) ? cost_of(grower, grower->edges[parent]) : 0;
    return (struct choice){
        edge, cost * (1 + depth * (grower->growth->pricing.loads ? DEPTH_COST : DEPTH_TIE))};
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
    uint32_t looks = graph->complete ? graph->participants : LOOKS_MAX;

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

/* Finds a parent for a child without a usable edge: any member with room, or else any member that
 * folds, or else any aggregator. */
static uint32_t last_resort(struct grower *grower, uint32_t child)
{
    struct nf_graph *graph = grower->graph;
    uint64_t start = nf_random(grower->growth->random);
    bool leaf = grower->graph->children_max[child] <= 1;
    uint64_t participants = graph->participants;

    for (uint64_t i = 0; participants > 0 && i < 3 * participants; i++) {
        uint32_t parent = (uint32_t)((start % participants + i) % participants);
        uint32_t room = grower->graph->children_max[parent];
        bool fits = i < graph->participants ? has_room(grower, parent) && (room > 1 || !leaf)
                    : i < 2 * (uint64_t)graph->participants ? grower->members[parent] && room > 1
                                                            : room > 1;

        if (fits && parent != child &&
            (!grower->members[parent] || depth_of(grower, parent) != NF_NONE))
            return nf_graph_edge(graph, child, parent);
    }
    return NF_NONE;
}

/* Attaches a branch to the tree, by the edge `best` unless there is a cheaper one. A leaf does not
 * take the last free place while other workers are waiting. */
static void attach(struct grower *grower, uint32_t child, double opening, struct choice best)
{
    for (int openings = 0; grower->parents[child] == NF_NONE && child != grower->growth->root;) {
        if (grower->room > 1 || grower->waiting <= 1 || grower->graph->children_max[child] > 0)
            best = cheapest_member(grower, child, best);
        set_member(grower, child, true);
        if (openings++ < OPENINGS_MAX)
            best = cheapest_opening(grower, child, opening, best);
        link_child(grower, child, best.edge != NF_NONE ? best.edge : last_resort(grower, child));
        child = grower->parents[child];
        best = no_choice;
    }
}

static bool improve(struct grower *grower)
{
    bool moved = false;

    for (uint32_t participant = 0; participant < grower->graph->participants; participant++) {
        uint32_t parent = grower->parents[participant];
        uint32_t edge = grower->edges[participant];

        if (parent == NF_NONE)
            continue;
        unlink_child(grower, participant);
        attach(grower, participant, 1, weigh(grower, edge, INFINITY));
        moved |= grower->parents[participant] != parent;
        prune(grower, parent);
    }
    return moved;
}

/* ---- Starting ---- */

/* Attaches the workers outwards from the root, so that a worker's neighbours are there before it.
 * The order within a rack is random. */
static void attach_workers(struct grower *grower, struct nf_arena *arena)
{
    const struct nf_graph *graph = grower->graph;
    const struct nf_topology *topology = graph->problem->topology;
    const uint32_t *nodes = graph->task->participants.at;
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

/* If the starting tree is too wide, the extra branches find other parents. */
static void take_start(struct grower *grower)
{
    struct nf_graph *graph = grower->graph;
    const uint32_t *start = grower->growth->start;

    for (uint32_t participant = 0; participant < graph->participants; participant++) {
        if (start[participant] == NF_NONE)
            continue;
        set_member(grower, participant, true);
        if (grower->children[start[participant]] < grower->graph->children_max[start[participant]])
            link_child(grower, participant, nf_graph_edge(graph, participant, start[participant]));
    }
    for (uint32_t participant = 0; participant < graph->participants; participant++) {
        if (grower->members[participant])
            attach(grower, participant, 1, no_choice);
    }
}

uint32_t *nf_grow(struct nf_graph *graph, const struct nf_growth *growth, struct nf_arena *arena)
{
    struct nf_arena scratch = {0};
    struct grower grower = {
        graph,
        growth,
        .parents = NF_NEW(arena, uint32_t, graph->participants),
        .edges = NF_NEW(&scratch, uint32_t, graph->participants),
        .children = NF_NEW(&scratch, uint32_t, graph->participants),
        .members = NF_NEW(&scratch, bool, graph->participants),
        .waiting = graph->workers,
    };

    memset(grower.parents, 0xff, graph->participants * sizeof *grower.parents);
    set_member(&grower, growth->root, true);
    if (growth->start)
        take_start(&grower);
    else
        attach_workers(&grower, &scratch);
    for (int pass = 0; pass < PASSES_MAX && improve(&grower);)
        pass++;
    for (uint32_t participant = 0; participant < graph->participants; participant++) {
        if (grower.parents[participant] != NF_NONE)
            charge(&grower, grower.edges[participant], -1);
    }
    nf_arena_free(&scratch);
    return grower.parents;
}
