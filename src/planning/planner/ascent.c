/* Every tree has an edge out of any set of agents that holds a worker and not the root. So the
 * cheapest such edge's cost is owed, and can be taken off them all. The sets are what a worker
 * reaches over edges that are paid in full. */
#include "planning/planner/ascent.h"

#include <math.h>
#include <string.h>

struct arc {
    uint32_t child;
    uint32_t parent;
};

struct ascent {
    const struct nf_graph *graph;
    struct nf_arena arena;
    uint32_t count; /* of agents */
    uint32_t root;
    double *unpaid;   /* for each child, of its edge to each parent */
    nf_numbers *paid; /* each child's parents over such edges */
    NF_LIST(struct arc) history;
    uint32_t *sizes; /* of each worker's set when it was last seen; NF_NONE once it is done with */
    nf_numbers set;
    bool *inside;
};

static void reach_from(struct ascent *ascent, uint32_t agent)
{
    nf_numbers *set = &ascent->set;

    while (set->count > 0)
        ascent->inside[set->at[--set->count]] = false;
    ascent->inside[set->at[set->count++] = agent] = true;
    for (uint32_t i = 0; i < set->count; i++) {
        const nf_numbers *parents = &ascent->paid[set->at[i]];

        for (uint32_t j = 0; j < parents->count; j++) {
            if (!ascent->inside[parents->at[j]])
                ascent->inside[set->at[set->count++] = parents->at[j]] = true;
        }
    }
    ascent->graph->problem->steps += 4 * (uint64_t)set->count;
}

/* A worker that reaches one which is still at work gets to the root when that does. */
static bool is_carried(const struct ascent *ascent)
{
    for (uint32_t i = 1; i < ascent->set.count; i++) {
        if (ascent->set.at[i] < ascent->graph->workers &&
            ascent->sizes[ascent->set.at[i]] != NF_NONE)
            return true;
    }
    return ascent->inside[ascent->root];
}

static double raise_set(struct ascent *ascent)
{
    double least = INFINITY;

    for (uint32_t i = 0; i < ascent->set.count; i++) {
        const double *row = ascent->unpaid + (size_t)ascent->set.at[i] * ascent->count;

        for (uint32_t parent = 0; parent < ascent->count; parent++)
            least = !ascent->inside[parent] && row[parent] < least ? row[parent] : least;
    }
    for (uint32_t i = 0; i < ascent->set.count; i++) {
        uint32_t child = ascent->set.at[i];
        double *row = ascent->unpaid + (size_t)child * ascent->count;

        for (uint32_t parent = 0; parent < ascent->count; parent++) {
            if (ascent->inside[parent] || (row[parent] -= least) > 0)
                continue;
            NF_PUSH(&ascent->arena, ascent->paid[child], parent);
            NF_PUSH(&ascent->arena, ascent->history, (struct arc){child, parent});
        }
    }
    ascent->graph->problem->steps += 2 * (uint64_t)ascent->set.count * ascent->count;
    return least;
}

/* The smallest set goes first: it takes from the fewest edges. */
static double raise_all(struct ascent *ascent)
{
    double total = 0;

    for (;;) {
        uint32_t worker = 0;

        for (uint32_t i = 1; i < ascent->graph->workers; i++)
            worker = ascent->sizes[i] < ascent->sizes[worker] ? i : worker;
        if (ascent->sizes[worker] == NF_NONE)
            return total;
        reach_from(ascent, worker);
        if (is_carried(ascent))
            ascent->sizes[worker] = NF_NONE;
        else if (ascent->sizes[worker] < ascent->set.count)
            ascent->sizes[worker] = ascent->set.count;
        else
            total += raise_set(ascent);
    }
}

/* Spreads out from the root against the paid edges, and returns whether it met every worker. */
static bool connects(struct ascent *ascent, const nf_numbers *children, uint32_t *parents)
{
    uint32_t *queue = ascent->set.at;
    uint32_t count = 1;
    uint32_t workers = 0;

    memset(parents, 0xff, ascent->count * sizeof *parents);
    queue[0] = ascent->root;
    for (uint32_t i = 0; i < count; i++) {
        workers += queue[i] < ascent->graph->workers;
        for (uint32_t j = 0; j < children[queue[i]].count; j++) {
            uint32_t child = children[queue[i]].at[j];

            if (child != NF_NONE && child != ascent->root && parents[child] == NF_NONE)
                parents[queue[count++] = child] = queue[i];
        }
        ascent->graph->problem->steps += 2 + children[queue[i]].count;
    }
    return workers == ascent->graph->workers;
}

/* Drops each paid edge that the others can do without, the latest first. */
static void find_tree(struct ascent *ascent, uint32_t *parents)
{
    nf_numbers *children = NF_NEW(&ascent->arena, nf_numbers, ascent->count);
    uint32_t *left = NF_NEW(&ascent->arena, uint32_t, ascent->count);
    uint32_t *trial = NF_NEW(&ascent->arena, uint32_t, ascent->count);

    for (uint32_t i = 0; i < ascent->history.count; i++) {
        struct arc arc = ascent->history.at[i];

        NF_PUSH(&ascent->arena, children[arc.parent], arc.child);
        left[arc.parent]++;
    }
    connects(ascent, children, parents);
    for (uint32_t i = ascent->history.count; i-- > 0;) {
        struct arc arc = ascent->history.at[i];
        uint32_t *place = &children[arc.parent].at[--left[arc.parent]];

        *place = NF_NONE;
        if (parents[arc.child] != arc.parent)
            continue;
        if (connects(ascent, children, trial))
            memcpy(parents, trial, ascent->count * sizeof *parents);
        else
            *place = arc.child;
    }
}

/* A root that takes only one child gets a toll on its edges, which keeps the sets from using more.
 * Every tree pays it once. */
static double set_costs(struct ascent *ascent, const double *prices)
{
    const struct nf_graph *graph = ascent->graph;
    double dearest = 0;

    for (uint32_t child = 0; child < ascent->count; child++) {
        double *row = ascent->unpaid + (size_t)child * ascent->count;

        for (uint32_t parent = 0; parent < ascent->count; parent++)
            row[parent] = INFINITY;
        for (uint32_t edge = graph->first[child]; edge < graph->first[child + 1]; edge++) {
            row[graph->edges.at[edge].parent] = nf_graph_cost(graph, edge, prices);
            dearest = fmax(dearest, row[graph->edges.at[edge].parent]);
        }
    }
    double toll = graph->rooms[ascent->root] == 1 ? 2 * dearest : 0;
    for (uint32_t child = 0; child < ascent->count; child++)
        ascent->unpaid[(size_t)child * ascent->count + ascent->root] += toll;
    return toll;
}

struct nf_ascent nf_ascend(const struct nf_graph *graph, uint32_t root, const double *prices,
                           struct nf_arena *arena)
{
    struct ascent ascent = {graph, .count = graph->agents, .root = root};
    struct nf_ascent outcome = {.parents = NF_NEW(arena, uint32_t, graph->agents)};

    ascent.unpaid = NF_NEW(&ascent.arena, double, (size_t)graph->agents * graph->agents);
    ascent.paid = NF_NEW(&ascent.arena, nf_numbers, graph->agents);
    ascent.sizes = NF_NEW(&ascent.arena, uint32_t, graph->workers);
    ascent.set.at = NF_NEW(&ascent.arena, uint32_t, graph->agents);
    ascent.inside = NF_NEW(&ascent.arena, bool, graph->agents);
    double toll = set_costs(&ascent, prices);
    outcome.least = fmax(raise_all(&ascent) - toll, 0);
    if (root >= graph->workers)
        outcome.least += prices[nf_memory_of(graph->problem, graph->task->agents.at[root])];
    find_tree(&ascent, outcome.parents);
    nf_arena_free(&ascent.arena);
    return outcome;
}
