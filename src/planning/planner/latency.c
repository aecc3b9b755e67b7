#include "planning/planner/latency.h"

#include "planning/planner/graph.h"

#include <string.h>

/* A node and the subtree below it. */
struct branch {
    uint32_t children;
    uint32_t waiting;  /* The children that are not yet measured. */
    uint32_t furthest; /* The child through which `height` is reached. */
    nf_time edge;      /* The round trip to its parent. */
    nf_time height;    /* The longest round trip to a node below it. */
    nf_time second;    /* The longest through any other child. */
};

nf_time nf_edge_round_trip(struct nf_problem *problem, uint32_t child, uint32_t parent,
                           const nf_numbers *path)
{
    nf_time one_way = 0;

    if (!problem->has_delays)
        return 0;
    problem->steps += 100;
    if (!path || path->count == 0)
        return nf_routes_delay(problem->routes, child, parent) +
               nf_routes_delay(problem->routes, parent, child);
    for (uint32_t i = 0; i < path->count; i++)
        one_way += nf_arc_delay(problem->topology, path->at[i]);
    return 2 * one_way;
}

/* ---- A tree's round trip ---- */

static void add_child(struct branch *parent, uint32_t child, nf_time height)
{
    parent->second = nf_max(parent->second, nf_min(parent->height, height));
    parent->furthest = height >= parent->height ? child : parent->furthest;
    parent->height = nf_max(parent->height, height);
    parent->waiting--;
}

/* Works upwards from the leaves. */
static struct branch *measure(struct nf_problem *problem, const struct nf_tree *tree,
                              struct nf_arena *arena)
{
    const nf_numbers *nodes = &tree->task->participants;
    struct branch *branches = NF_NEW(arena, struct branch, problem->topology->nodes.count);

    for (uint32_t i = 0; i < nodes->count; i++) {
        uint32_t parent = tree->parents[nodes->at[i]];

        if (parent != NF_NONE)
            branches[parent].waiting = ++branches[parent].children;
    }
    for (uint32_t i = 0; i < nodes->count; i++) {
        if (branches[nodes->at[i]].children > 0)
            continue;
        for (uint32_t node = nodes->at[i];
             branches[node].waiting == 0 && tree->parents[node] != NF_NONE;
             node = tree->parents[node]) {
            struct branch *own = &branches[node];

            own->edge = nf_edge_round_trip(problem, node, tree->parents[node],
                                           tree->paths ? &tree->paths[node] : NULL);
            add_child(&branches[tree->parents[node]], node, own->edge + own->height);
        }
    }
    return branches;
}

nf_time nf_tree_round_trip(struct nf_problem *problem, const struct nf_tree *tree)
{
    struct nf_arena arena = {0};
    nf_time round_trip =
        problem->has_delays ? measure(problem, tree, &arena)[tree->root].height : 0;

    nf_arena_free(&arena);
    return round_trip;
}

/* ---- The centre ---- */

/* The centre of a tree lies on the way from its root to the furthest leaf. */
static uint32_t find_centre(const struct nf_tree *tree, const struct branch *branches)
{
    uint32_t centre = tree->root;
    nf_time least = branches[centre].height;
    nf_time above = 0; /* The longest round trip to a node that is not below the current one. */

    for (uint32_t node = tree->root; branches[node].children > 0;) {
        nf_time beside = nf_max(above, branches[node].second);

        node = branches[node].furthest;
        above = beside + branches[node].edge;
        if (nf_max(above, branches[node].height) < least &&
            branches[node].children < nf_task_children_max(tree->task, node)) {
            centre = node;
            least = nf_max(above, branches[node].height);
        }
    }
    return centre;
}

static nf_numbers reversed(struct nf_problem *problem, const nf_numbers *path)
{
    nf_numbers back = {0};

    for (uint32_t i = path->count; i-- > 0;)
        NF_PUSH(&problem->arena, back, path->at[i] ^ 1);
    return back;
}

/* Makes a child of the root the root. An aggregator that is left without children drops out. */
static void lower_root(struct nf_problem *problem, struct nf_tree *tree, struct branch *branches,
                       uint32_t child)
{
    uint32_t old = tree->root;
    bool stays = branches[old].children > 1 || tree->task->roles[old] & NF_WORKS;

    tree->root = child;
    tree->parents[child] = NF_NONE;
    tree->parents[old] = stays ? child : NF_NONE;
    branches[child].children += stays;
    if (!tree->paths)
        return;
    tree->paths[old] = stays ? reversed(problem, &tree->paths[child]) : (nf_numbers){0};
    tree->paths[child] = (nf_numbers){0};
}

void nf_tree_centre(struct nf_problem *problem, struct nf_tree *tree)
{
    struct nf_arena arena = {0};

    if (!problem->has_delays || tree->task->job->servers.count > 0)
        return;
    struct branch *branches = measure(problem, tree, &arena);
    uint32_t centre = find_centre(tree, branches);
    while (tree->root != centre)
        lower_root(problem, tree, branches, branches[tree->root].furthest);
    nf_arena_free(&arena);
}

/* ---- Lower bounds ---- */

/* The least delay from a node to each other, by any route. This is the Bellman-Ford algorithm. */
static const nf_time *distances_from(struct nf_problem *problem, uint32_t start)
{
    const struct nf_topology *topology = problem->topology;

    if (problem->distances[start])
        return problem->distances[start];
    nf_time *distances = NF_NEW(&problem->arena, nf_time, topology->nodes.count);
    struct nf_arena arena = {0};
    bool *queued = NF_NEW(&arena, bool, topology->nodes.count);
    nf_numbers queue = {0};

    memset(distances, 0xff, topology->nodes.count * sizeof *distances);
    distances[start] = 0;
    NF_PUSH(&arena, queue, start);
    for (uint32_t i = 0; i < queue.count; i++) {
        const nf_numbers *arcs = &topology->nodes.at[queue.at[i]].arcs;

        queued[queue.at[i]] = false;
        for (uint32_t j = 0; j < arcs->count; j++) {
            uint32_t next = nf_arc_to(topology, arcs->at[j]);
            nf_time distance = distances[queue.at[i]] + nf_arc_delay(topology, arcs->at[j]);

            if (distance >= distances[next])
                continue;
            distances[next] = distance;
            if (!queued[next])
                NF_PUSH(&arena, queue, next);
            queued[next] = true;
        }
    }
    nf_arena_free(&arena);
    return problem->distances[start] = distances;
}

/* A tree with this root reaches every worker, and the aggregator in question. */
static void try_root(struct nf_problem *problem, const struct nf_task *task, uint32_t root,
                     nf_time *least)
{
    const nf_numbers *nodes = &task->participants;
    const nf_time *distances = distances_from(problem, root);
    nf_time radius = 0;

    for (uint32_t i = 0; i < task->job->workers.count; i++)
        radius = nf_max(radius, distances[nodes->at[i]]);
    for (uint32_t i = task->job->workers.count; i < nodes->count; i++)
        least[nodes->at[i]] =
            nf_min(least[nodes->at[i]], 2 * nf_max(radius, distances[nodes->at[i]]));
}

const nf_time *nf_least_round_trips(struct nf_problem *problem, const struct nf_task *task)
{
    nf_time *least = NF_NEW(&problem->arena, nf_time, problem->topology->nodes.count);
    struct nf_arena arena = {0};
    nf_numbers roots = task->job->servers;

    for (uint32_t i = 0; task->job->servers.count == 0 && i < task->participants.count; i++) {
        if (task->roles[task->participants.at[i]] & NF_FOLDS)
            NF_PUSH(&arena, roots, task->participants.at[i]);
    }
    memset(least, 0xff, problem->topology->nodes.count * sizeof *least);
    uint64_t tries = nf_min(roots.count, NF_COMPLETE_MAX);
    for (uint64_t i = 0; i < tries; i++)
        try_root(problem, task, roots.at[i * roots.count / tries], least);
    nf_arena_free(&arena);
    return least;
}
