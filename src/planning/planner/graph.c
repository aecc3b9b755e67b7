#include "planning/planner/graph.h"

#include "planning/planner/latency.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The most edges in all tasks' complete graphs. */
#define PAIRS_MAX (16 * NF_COMPLETE_MAX * NF_COMPLETE_MAX)
#define NEIGHBOURS_MAX 64 /* The sample size among participants that are one link away. */
/* The sample size among workers that are two links away, and among such aggregators. */
#define NEAR_SAMPLE 8
#define FAR_SAMPLE 3
#define DISTANCES_MAX 8 /* Participants at this distance or more form one class. */

static uint32_t node_of(const struct nf_graph *graph, uint32_t participant)
{
    return graph->task->participants.at[participant];
}

static bool folds(const struct nf_graph *graph, uint32_t participant)
{
    return graph->task->roles[node_of(graph, participant)] & NF_FOLDS;
}

static uint32_t children_max_of(const struct nf_graph *graph, uint32_t participant)
{
    if (participant == 0 && !folds(graph, 0))
        return graph->task->job->servers.count == 0;
    return nf_task_children_max(graph->task, node_of(graph, participant));
}

uint32_t nf_graph_root_count(const struct nf_graph *graph)
{
    return (uint32_t)nf_max(graph->task->job->servers.count, 1);
}

uint32_t nf_graph_root(const struct nf_graph *graph, uint32_t index, uint64_t lot)
{
    const struct nf_topo_job *job = graph->task->job;

    if (job->servers.count > 0)
        return graph->participant_of[job->servers.at[index]];
    return job->workers_fold ? (uint32_t)(lot % graph->workers) : 0;
}

static bool may_join(const struct nf_graph *graph, uint32_t child, uint32_t parent)
{
    return child != parent &&
           (folds(graph, parent) || (folds(graph, child) && children_max_of(graph, parent) > 0));
}

/* ---- What the edges use ---- */

/* The route that nf_graph_reroute() chose, or NULL. */
static const nf_numbers *path_of(struct nf_graph *graph, uint32_t child, uint32_t parent)
{
    const struct nf_topology *topology = graph->problem->topology;

    if (!graph->ways)
        return NULL;
    const uint32_t *ways = graph->ways + (size_t)parent * topology->nodes.count;
    graph->path.count = 0;
    for (uint32_t node = node_of(graph, child); node != node_of(graph, parent);
         node = nf_arc_to(topology, ways[node]))
        NF_PUSH(&graph->problem->arena, graph->path, ways[node]);
    return &graph->path;
}

/* Under ECMP, the edges of a sampled graph would use too many arcs, so one route stands for all. */
static struct nf_edge make_edge(struct nf_graph *graph, uint32_t child, uint32_t parent)
{
    struct nf_problem *problem = graph->problem;
    uint32_t from = node_of(graph, child);
    uint32_t to = node_of(graph, parent);
    const nf_numbers *path = !graph->complete && problem->topology->routing == NF_ROUTING_ECMP
                                 ? nf_routes_walk(problem->routes, from, to, 1 + graph->edges.count)
                                 : path_of(graph, child, parent);
    const nf_uses *uses = nf_edge_uses(problem, graph->task, from, to, path);
    struct nf_edge edge = {parent, graph->uses.count, uses->count};

    for (uint32_t i = 0; i < uses->count; i++)
        NF_PUSH(&problem->arena, graph->uses, uses->at[i]);
    problem->steps += 4 * (uint64_t)uses->count;
    edge.round_trip = nf_edge_round_trip(problem, from, to, path);
    return edge;
}

uint32_t nf_graph_edge(struct nf_graph *graph, uint32_t child, uint32_t parent)
{
    for (uint32_t edge = graph->first[child]; edge < graph->first[child + 1]; edge++) {
        if (graph->edges.at[edge].parent == parent)
            return edge;
    }
    struct nf_edge edge = make_edge(graph, child, parent);
    NF_PUSH(&graph->problem->arena, graph->edges, edge);
    return graph->edges.count - 1;
}

/* The Bellman-Ford algorithm, from the parent outwards. */
static void find_ways(struct nf_graph *graph, uint32_t parent, const double *prices)
{
    const struct nf_topology *topology = graph->problem->topology;
    uint32_t *ways = graph->ways + (size_t)parent * topology->nodes.count;
    struct nf_arena arena = {0};
    double *costs = NF_NEW(&arena, double, topology->nodes.count);
    bool *queued = NF_NEW(&arena, bool, topology->nodes.count);
    nf_numbers queue = {0};

    for (uint32_t node = 0; node < topology->nodes.count; node++)
        costs[node] = node == node_of(graph, parent) ? 0 : INFINITY;
    NF_PUSH(&arena, queue, node_of(graph, parent));
    for (uint32_t i = 0; i < queue.count; i++) {
        uint32_t node = queue.at[i];
        const nf_numbers *arcs = &topology->nodes.at[node].arcs;

        queued[node] = false;
        for (uint32_t j = 0; j < arcs->count; j++) {
            uint32_t back = arcs->at[j];
            uint32_t from = nf_arc_to(topology, back);
            double cost =
                costs[node] + prices[back ^ 1] + (graph->task->job->reduces ? 0 : prices[back]);

            if (cost >= costs[from])
                continue;
            costs[from] = cost;
            ways[from] = back ^ 1;
            if (!queued[from])
                NF_PUSH(&arena, queue, from);
            queued[from] = true;
        }
        graph->problem->steps += 4 * (uint64_t)arcs->count;
    }
    nf_arena_free(&arena);
}

void nf_graph_reroute(struct nf_graph *graph, const double *prices)
{
    const struct nf_topology *topology = graph->problem->topology;

    if (!graph->complete || topology->routing != NF_ROUTING_FREE)
        return;
    if (!graph->ways)
        graph->ways = NF_NEW(&graph->problem->arena, uint32_t,
                             (size_t)graph->participants * topology->nodes.count);
    for (uint32_t parent = 0; parent < graph->participants; parent++)
        find_ways(graph, parent, prices);
    graph->uses.count = 0;
    graph->edges.count = graph->first[graph->participants];
    for (uint32_t child = 0; child < graph->participants; child++) {
        for (uint32_t edge = graph->first[child]; edge < graph->first[child + 1]; edge++)
            graph->edges.at[edge] = make_edge(graph, child, graph->edges.at[edge].parent);
    }
}

/* ---- Which edges there are ---- */

struct sampler {
    struct nf_graph *graph;
    struct nf_arena arena;
    nf_numbers *parents; /* Each participant's possible parents, with repeats. */
    uint64_t random;
    /* The aggregators and the workers at each distance from the anchor. */
    nf_numbers classes[DISTANCES_MAX][2];
    uint32_t anchor;
};

static void offer(struct sampler *sampler, uint32_t a, uint32_t b)
{
    if (may_join(sampler->graph, a, b))
        NF_PUSH(&sampler->arena, sampler->parents[a], b);
    if (may_join(sampler->graph, b, a))
        NF_PUSH(&sampler->arena, sampler->parents[b], a);
}

static void sort_by_distance(struct sampler *sampler, uint32_t anchor)
{
    const struct nf_graph *graph = sampler->graph;
    struct nf_arena arena = {0};
    const uint32_t *hops = nf_topo_survey(graph->problem->topology, &anchor, 1, &arena).hops;

    for (size_t i = 0; i < DISTANCES_MAX; i++)
        sampler->classes[i][0].count = sampler->classes[i][1].count = 0;
    for (uint32_t participant = 0; participant < graph->participants; participant++) {
        uint64_t distance = nf_min(hops[node_of(graph, participant)], DISTANCES_MAX - 1);

        if (folds(graph, participant))
            NF_PUSH(&sampler->arena, sampler->classes[distance][participant < graph->workers],
                    participant);
    }
    sampler->anchor = anchor;
    nf_arena_free(&arena);
}

static void sample_around(struct sampler *sampler, uint32_t participant)
{
    uint32_t node = node_of(sampler->graph, participant);
    uint32_t anchor = nf_routes_anchor(sampler->graph->problem->topology, node);

    if (anchor != sampler->anchor)
        sort_by_distance(sampler, anchor);
    for (uint32_t i = 0; i < 2 * DISTANCES_MAX; i++) {
        const nf_numbers *class = &sampler->classes[i / 2][i % 2];
        uint32_t hops = i / 2 + (anchor != node);
        uint32_t wanted = hops <= 1 ? NEIGHBOURS_MAX : hops == 2 ? NEAR_SAMPLE : FAR_SAMPLE;

        for (uint32_t j = 0; j < nf_min(wanted, class->count); j++)
            offer(
                sampler, participant,
                class->at[class->count <= wanted ? j
                                                 : nf_draw_below(&sampler->random, class->count)]);
    }
}

static void add_edges(struct nf_graph *graph, const nf_numbers *parents, struct nf_arena *arena)
{
    /* For each parent, the last child that got an edge to it, plus one. */
    uint32_t *last_child = NF_NEW(arena, uint32_t, graph->participants);

    for (uint32_t child = 0; child < graph->participants; child++) {
        for (uint32_t i = 0; i < parents[child].count; i++) {
            uint32_t parent = parents[child].at[i];

            if (last_child[parent] == child + 1)
                continue;
            last_child[parent] = child + 1;
            struct nf_edge edge = make_edge(graph, child, parent);
            NF_PUSH(&graph->problem->arena, graph->edges, edge);
        }
        graph->first[child + 1] = graph->edges.count;
    }
}

struct nf_graph *nf_graph_create(struct nf_problem *problem, const struct nf_task *task)
{
    struct nf_graph *graph = NF_NEW(&problem->arena, struct nf_graph, 1);
    struct sampler sampler = {graph, .anchor = NF_NONE};
    uint32_t participants = task->participants.count;

    *graph = (struct nf_graph){
        problem,
        task,
        participants,
        task->job->workers.count,
        .complete = participants <= NF_COMPLETE_MAX &&
                    participants * participants * problem->task_count <= PAIRS_MAX,
        .participant_of = NF_NEW(&problem->arena, uint32_t, problem->topology->nodes.count),
        .children_max = NF_NEW(&problem->arena, uint32_t, participants),
        .first = NF_NEW(&problem->arena, uint32_t, participants + 1),
    };
    sampler.parents = NF_NEW(&sampler.arena, nf_numbers, participants);
    for (uint32_t participant = 0; participant < participants; participant++) {
        graph->participant_of[node_of(graph, participant)] = participant;
        graph->children_max[participant] = children_max_of(graph, participant);
        for (uint32_t other = 0; graph->complete && other < participant; other++)
            offer(&sampler, participant, other);
        if (!graph->complete)
            sample_around(&sampler, participant);
    }
    add_edges(graph, sampler.parents, &sampler.arena);
    nf_arena_free(&sampler.arena);
    return graph;
}

/* ---- From participants to a tree ---- */

/* Removes the leaves, layer by layer. The middle is the last participant removed that may be the
 * root. */
static uint32_t find_middle(const struct nf_graph *graph, uint32_t root, const uint32_t *parents)
{
    struct nf_arena arena = {0};
    uint32_t *degrees = NF_NEW(&arena, uint32_t, graph->participants);
    /* The XOR of each participant's neighbours. */
    uint32_t *neighbours = NF_NEW(&arena, uint32_t, graph->participants);
    nf_numbers queue = {0};

    for (uint32_t participant = 0; participant < graph->participants; participant++) {
        if (parents[participant] == NF_NONE)
            continue;
        degrees[participant]++;
        degrees[parents[participant]]++;
        neighbours[participant] ^= parents[participant];
        neighbours[parents[participant]] ^= participant;
    }
    uint32_t *left = nf_arena_copy(&arena, degrees, graph->participants, sizeof *degrees);
    for (uint32_t participant = 0; participant < graph->participants; participant++) {
        if (degrees[participant] == 1)
            NF_PUSH(&arena, queue, participant);
    }
    for (uint32_t i = 0; i < queue.count; i++) {
        uint32_t participant = queue.at[i];
        uint32_t next = neighbours[participant];

        if (degrees[participant] <=
                nf_task_children_max(graph->task, node_of(graph, participant)) ||
            (!folds(graph, root) && folds(graph, participant)))
            root = participant;
        if (left[participant] == 0)
            continue;
        neighbours[next] ^= participant;
        if (--left[next] == 1)
            NF_PUSH(&arena, queue, next);
    }
    nf_arena_free(&arena);
    return root;
}

void nf_graph_reroot(uint32_t *parents, uint32_t participant)
{
    for (uint32_t below = NF_NONE, above = 0; participant != NF_NONE; participant = above) {
        above = parents[participant];
        parents[participant] = below;
        below = participant;
    }
}

struct nf_tree *nf_graph_tree(struct nf_graph *graph, uint32_t root, uint32_t *parents)
{
    if (graph->task->job->servers.count == 0)
        root = find_middle(graph, root, parents);
    nf_graph_reroot(parents, root);
    struct nf_tree *tree = nf_tree_create(graph->problem, graph->task, node_of(graph, root));
    for (uint32_t participant = 0; participant < graph->participants; participant++) {
        if (parents[participant] == NF_NONE)
            continue;
        tree->parents[node_of(graph, participant)] = node_of(graph, parents[participant]);
        nf_tree_set_path(graph->problem, tree, node_of(graph, participant),
                         path_of(graph, participant, parents[participant]));
    }
    nf_tree_centre(graph->problem, tree);
    nf_tree_finish(graph->problem, tree);
    return tree;
}
