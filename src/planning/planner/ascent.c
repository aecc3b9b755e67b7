/* Every tree has an edge out of any set of participants that holds a worker but not the root. So
 * the cost of the cheapest such edge can be added to the bound, and subtracted from all of them.
 * Each set is what a worker reaches over edges whose reduced cost is 0. */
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
    uint32_t count; /* The number of participants. */
    uint32_t root;
    double *reduced_costs; /* The reduced cost of the edge from each child to each parent. */
    nf_numbers *saturated; /* Each child's parents over edges whose reduced cost is 0. */
    NF_LIST(struct arc) history;
    /* The last known size of each worker's set, or NF_NONE once the worker is finished. */
    uint32_t *sizes;
    nf_numbers set;
    bool *inside;
};

static void reach_from(struct ascent *ascent, uint32_t participant)
{
    nf_numbers *set = &ascent->set;

    while (set->count > 0)
        ascent->inside[set->at[--set->count]] = false;
    ascent->inside[set->at[set->count++] = participant] = true;
    for (uint32_t i = 0; i < set->count; i++) {
        const nf_numbers *parents = &ascent->saturated[set->at[i]];

        for (uint32_t j = 0; j < parents->count; j++) {
            if (!ascent->inside[parents->at[j]])
                ascent->inside[set->at[set->count++] = parents->at[j]] = true;
        }
    }
    ascent->graph->problem->steps += 4 * (uint64_t)set->count;
}

/* A worker is finished if it reaches the root, or an unfinished worker that will reach the root. */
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
        const double *row = ascent->reduced_costs + (size_t)ascent->set.at[i] * ascent->count;

        for (uint32_t parent = 0; parent < ascent->count; parent++)
            least = !ascent->inside[parent] && row[parent] < least ? row[parent] : least;
    }
    for (uint32_t i = 0; i < ascent->set.count; i++) {
        uint32_t child = ascent->set.at[i];
        double *row = ascent->reduced_costs + (size_t)child * ascent->count;

        for (uint32_t parent = 0; parent < ascent->count; parent++) {
            if (ascent->inside[parent] || (row[parent] -= least) > 0)
                continue;
            NF_PUSH(&ascent->arena, ascent->saturated[child], parent);
            NF_PUSH(&ascent->arena, ascent->history, (struct arc){child, parent});
        }
    }
    ascent->graph->problem->steps += 2 * (uint64_t)ascent->set.count * ascent->count;
    return least;
}

/* The smallest set is raised first, because it lowers the fewest edges' costs. */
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

/* Searches from the root down the saturated edges, and returns whether it reached every worker. */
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

/* Reverse deletion: drops each saturated edge that the tree does not need, the latest first. */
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

/* If the root takes only one child, its edges get a surcharge, which keeps the sets from using more
 * than one. Every tree pays it once. */
static double set_costs(struct ascent *ascent, const double *prices)
{
    const struct nf_graph *graph = ascent->graph;
    double dearest = 0;

    for (uint32_t child = 0; child < ascent->count; child++) {
        double *row = ascent->reduced_costs + (size_t)child * ascent->count;

        for (uint32_t parent = 0; parent < ascent->count; parent++)
            row[parent] = INFINITY;
        for (uint32_t edge = graph->first[child]; edge < graph->first[child + 1]; edge++) {
            row[graph->edges.at[edge].parent] = nf_graph_cost(graph, edge, prices);
            dearest = fmax(dearest, row[graph->edges.at[edge].parent]);
        }
    }
    double surcharge = graph->children_max[ascent->root] == 1 ? 2 * dearest : 0;
    for (uint32_t child = 0; child < ascent->count; child++)
        ascent->reduced_costs[(size_t)child * ascent->count + ascent->root] += surcharge;
    return surcharge;
}

struct nf_ascent nf_ascend(const struct nf_graph *graph, uint32_t root, const double *prices,
                           struct nf_arena *arena)
{
    struct ascent ascent = {graph, .count = graph->participants, .root = root};
    struct nf_ascent outcome = {.parents = NF_NEW(arena, uint32_t, graph->participants)};

    ascent.reduced_costs =
        NF_NEW(&ascent.arena, double, (size_t)graph->participants * graph->participants);
    ascent.saturated = NF_NEW(&ascent.arena, nf_numbers, graph->participants);
    ascent.sizes = NF_NEW(&ascent.arena, uint32_t, graph->workers);
    ascent.set.at = NF_NEW(&ascent.arena, uint32_t, graph->participants);
    ascent.inside = NF_NEW(&ascent.arena, bool, graph->participants);
    double surcharge = set_costs(&ascent, prices);
    outcome.least = fmax(raise_all(&ascent) - surcharge, 0);
    if (root >= graph->workers)
        outcome.least += prices[nf_memory_of(graph->problem, graph->task->participants.at[root])];
    find_tree(&ascent, outcome.parents);
    nf_arena_free(&ascent.arena);
    return outcome;
}
