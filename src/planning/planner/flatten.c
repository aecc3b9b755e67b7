#include "planning/planner/flatten.h"

#include "planning/planner/latency.h"

#include <string.h>

#define FULLNESS_MAX 0.8 /* A move must not create a new bottleneck. */
#define PASSES 4
#define STEPS_PER_PARTICIPANT 60000U
#define STEPS_MIN 20000000U

struct flattener {
    struct nf_problem *problem;
    struct nf_graph *graph;
    double *loads;
    double *freed; /* The load of the edge that is being replaced. */
    uint64_t steps_max;
    struct nf_tree *tree;
    double rate;
    uint32_t *children;   /* Each node's number of children. */
    nf_time *round_trips; /* The round trip of each node's edge to its parent. */
};

/* How far a node is from the root. */
struct depth {
    uint32_t levels;
    nf_time round_trip;
};

/* `levels` is NF_NONE for a node outside the tree, or in the subtree of `avoided`. */
static struct depth depth_of(const struct flattener *flattener, uint32_t node, uint32_t avoided)
{
    const struct nf_tree *tree = flattener->tree;
    struct depth depth = {0};

    for (; node != avoided && tree->parents[node] != NF_NONE; node = tree->parents[node]) {
        depth.levels++;
        depth.round_trip += flattener->round_trips[node];
    }
    flattener->problem->steps += 2 + depth.levels;
    return node == tree->root ? depth : (struct depth){NF_NONE};
}

/* A longer round trip never counts as higher, because it would need more memory. */
static bool is_higher(struct depth a, struct depth b)
{
    return a.levels != NF_NONE && a.round_trip <= b.round_trip &&
           a.round_trip + a.levels * NF_LEVEL_TIME < b.round_trip + b.levels * NF_LEVEL_TIME;
}

static void time_edge(struct flattener *flattener, uint32_t node)
{
    const struct nf_tree *tree = flattener->tree;

    flattener->round_trips[node] = nf_edge_round_trip(flattener->problem, node, tree->parents[node],
                                                      tree->paths ? &tree->paths[node] : NULL);
}

static const nf_uses *uses_of(struct flattener *flattener, uint32_t node)
{
    const struct nf_tree *tree = flattener->tree;

    return nf_edge_uses(flattener->problem, tree->task, node, tree->parents[node],
                        tree->paths ? &tree->paths[node] : NULL);
}

static bool fits(const struct flattener *flattener, const nf_uses *uses)
{
    for (const struct nf_use *use = uses->at; use < uses->at + uses->count; use++) {
        double more = use->amount * flattener->rate - flattener->freed[use->resource];

        if (more > 0 && flattener->loads[use->resource] + more >
                            FULLNESS_MAX * flattener->problem->capacities[use->resource])
            return false;
    }
    return true;
}

static uint32_t find_higher(struct flattener *flattener, uint32_t participant)
{
    const struct nf_graph *graph = flattener->graph;
    const struct nf_task *task = graph->task;
    uint32_t node = task->participants.at[participant];
    uint32_t best = flattener->tree->parents[node];
    struct depth least = depth_of(flattener, best, node);

    least.round_trip += flattener->round_trips[node];
    for (uint32_t edge = graph->first[participant];
         is_higher((struct depth){0}, least) && edge < graph->first[participant + 1]; edge++) {
        uint32_t parent = task->participants.at[graph->edges.at[edge].parent];
        struct depth depth = depth_of(flattener, parent, node);

        if (!is_higher(depth, least) ||
            flattener->children[parent] >= nf_task_children_max(task, parent))
            continue;
        depth.round_trip += nf_edge_round_trip(flattener->problem, node, parent, NULL);
        if (is_higher(depth, least) &&
            fits(flattener, nf_edge_uses(flattener->problem, task, node, parent, NULL))) {
            best = parent;
            least = depth;
        }
    }
    return best;
}

/* If `parent` is NF_NONE, the node leaves the tree. */
static void move(struct flattener *flattener, uint32_t node, uint32_t parent)
{
    struct nf_tree *tree = flattener->tree;

    nf_uses_add(uses_of(flattener, node), -flattener->rate, flattener->loads);
    flattener->children[tree->parents[node]]--;
    tree->parents[node] = parent;
    if (tree->paths)
        tree->paths[node].count = 0;
    if (parent == NF_NONE)
        return;
    flattener->children[parent]++;
    time_edge(flattener, node);
    nf_uses_add(uses_of(flattener, node), flattener->rate, flattener->loads);
}

static bool lift(struct flattener *flattener, uint32_t participant)
{
    const struct nf_tree *tree = flattener->tree;
    uint32_t node = tree->task->participants.at[participant];
    uint32_t old = tree->parents[node];

    if (old == NF_NONE || old == tree->root)
        return false;
    nf_uses_add(uses_of(flattener, node), flattener->rate, flattener->freed);
    uint32_t parent = find_higher(flattener, participant);
    const nf_uses *uses = uses_of(flattener, node);
    for (uint32_t i = 0; i < uses->count; i++)
        flattener->freed[uses->at[i].resource] = 0;
    if (parent == old)
        return false;
    move(flattener, node, parent);
    for (; flattener->children[old] == 0 && !(tree->task->roles[old] & NF_WORKS); old = parent) {
        parent = tree->parents[old];
        move(flattener, old, NF_NONE);
    }
    return true;
}

static const struct nf_tree *flatten_tree(struct flattener *flattener, const struct nf_tree *old)
{
    struct nf_problem *problem = flattener->problem;
    uint32_t nodes = problem->topology->nodes.count;
    struct nf_tree *tree = flattener->tree = nf_tree_create(problem, old->task, old->root);
    bool moved = true;

    memset(flattener->children, 0, nodes * sizeof *flattener->children);
    for (uint32_t node = 0; node < nodes; node++) {
        tree->parents[node] = old->parents[node];
        if (old->parents[node] == NF_NONE)
            continue;
        flattener->children[old->parents[node]]++;
        nf_tree_set_path(problem, tree, node, old->paths ? &old->paths[node] : NULL);
        time_edge(flattener, node);
    }
    for (int pass = 0; moved && pass < PASSES; pass++) {
        moved = false;
        for (uint32_t i = flattener->graph->participants;
             i-- > 0 && problem->steps < flattener->steps_max;)
            moved |= lift(flattener, i);
    }
    nf_tree_centre(problem, tree);
    nf_tree_finish(problem, tree);
    return tree;
}

void nf_flatten(struct nf_problem *problem, struct nf_graph *const *graphs, nf_stripes *solution)
{
    struct nf_arena arena = {0};
    struct flattener flattener = {
        problem,
        .loads = NF_NEW(&arena, double, problem->resources),
        .freed = NF_NEW(&arena, double, problem->resources),
        .steps_max = problem->steps + STEPS_MIN,
        .children = NF_NEW(&arena, uint32_t, problem->topology->nodes.count),
        .round_trips = NF_NEW(&arena, nf_time, problem->topology->nodes.count),
    };

    for (uint32_t i = 0; i < problem->task_count; i++)
        flattener.steps_max += (uint64_t)STEPS_PER_PARTICIPANT * graphs[i]->participants;
    for (uint32_t i = 0; i < solution->count; i++)
        nf_uses_add(&solution->at[i].tree->uses, solution->at[i].rate, flattener.loads);
    for (uint32_t i = 0; i < solution->count && problem->steps < flattener.steps_max; i++) {
        flattener.graph = graphs[solution->at[i].tree->task->number];
        flattener.rate = solution->at[i].rate;
        solution->at[i].tree = flatten_tree(&flattener, solution->at[i].tree);
    }
    nf_arena_free(&arena);
}
