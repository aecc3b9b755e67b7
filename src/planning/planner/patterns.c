/* Trees of a fixed shape, which ignore the links' rates: rings, stars and binary trees. */
#include "planning/planner/algorithms.h"

#include "proto/wire.h"

#define STARS_MAX 256

/* Depth first, and downwards before upwards, so that the workers of a rack follow each other, and
 * so do the racks of a pod. */
static nf_numbers workers_by_place(const struct nf_problem *problem, const struct nf_task *task,
                                   struct nf_arena *arena)
{
    const struct nf_topology *topology = problem->topology;
    const struct nf_topo_node *nodes = topology->nodes.at;
    bool *seen = NF_NEW(arena, bool, topology->nodes.count);
    nf_numbers stack = {0};
    nf_numbers order = {0};

    NF_PUSH(arena, stack, task->job->workers.at[0]);
    while (stack.count > 0) {
        uint32_t node = stack.at[--stack.count];
        const nf_numbers *arcs = &nodes[node].arcs;

        if (seen[node])
            continue;
        seen[node] = true;
        if (task->roles[node] & NF_WORKS)
            NF_PUSH(arena, order, node);
        for (uint32_t i = 2 * arcs->count; i-- > 0;) {
            uint32_t next = nf_arc_to(topology, arcs->at[i % arcs->count]);

            if (!seen[next] && (nodes[next].tier < nodes[node].tier) == (i < arcs->count))
                NF_PUSH(arena, stack, next);
        }
    }
    return order;
}

static void add_tree(struct nf_problem *problem, struct nf_tree *tree, double share, double *loads,
                     nf_stripes *stripes)
{
    nf_tree_finish(problem, tree);
    nf_uses_add(&tree->uses, share * tree->task->job->weight, loads);
    NF_PUSH(&problem->arena, *stripes, (struct nf_stripe){tree, share});
}

/* Cuts the ring open before its member `first`, and directs both ends of that path towards
 * `middle`. */
static void lay_path(struct nf_tree *tree, const nf_numbers *ring, uint32_t first, uint32_t middle)
{
    for (uint32_t i = 0; i < ring->count; i++) {
        if (i != middle)
            tree->parents[ring->at[(first + i) % ring->count]] =
                ring->at[(first + (i < middle ? i + 1 : i - 1)) % ring->count];
    }
}

static uint32_t place_of(const nf_numbers *nodes, uint32_t node)
{
    uint32_t place = 0;

    while (place < nodes->count && nodes->at[place] != node)
        place++;
    return place;
}

/* Each of a ring's n chunks crosses all its links but one. With servers, a chunk ends at one. Past
 * 64 workers the ring is cut in only 64 places, and so is up to 1.6% slower than a true one. */
bool nf_split_ring(struct nf_problem *problem, const struct nf_task *task, double *loads,
                   nf_stripes *stripes, struct nf_error *error)
{
    if (!task->job->workers_fold)
        return nf_split_lbmm(problem, task, loads, stripes, error);
    struct nf_arena arena = {0};
    nf_numbers ring = workers_by_place(problem, task, &arena);
    nf_numbers servers = task->job->servers.count ? nf_servers_of(problem, task) : (nf_numbers){0};
    uint32_t count = servers.count ? servers.count : (uint32_t)nf_min(ring.count, NF_LANES_MAX);

    for (uint32_t i = 0; i < count; i++) {
        uint32_t first = (uint32_t)((uint64_t)i * ring.count / count);
        uint32_t middle = servers.count ? ring.count - 1 : ring.count / 2;

        if (servers.count && task->roles[servers.at[i]] & NF_WORKS)
            first = place_of(&ring, servers.at[i]) + 1;
        uint32_t end = ring.at[(first + middle) % ring.count];
        struct nf_tree *tree = nf_tree_create(problem, task, servers.count ? servers.at[i] : end);
        lay_path(tree, &ring, first, middle);
        tree->parents[end] = end == tree->root ? NF_NONE : tree->root;
        add_tree(problem, tree, 1.0 / count, loads, stripes);
    }
    nf_arena_free(&arena);
    return true;
}

bool nf_split_stars(struct nf_problem *problem, const struct nf_task *task, double *loads,
                    nf_stripes *stripes, struct nf_error *error)
{
    const nf_numbers *workers = &task->job->workers;
    const nf_numbers *roots = task->job->servers.count ? &task->job->servers : &task->participants;

    if (workers->count > NF_CHILDREN_MAX || roots->count > STARS_MAX)
        return nf_fail(error, NETFOLD_ERR_INVALID, "the job is too large for stars");
    for (uint32_t i = 0; i < roots->count; i++) {
        if (!(task->roles[roots->at[i]] & NF_FOLDS))
            continue;
        struct nf_tree *tree = nf_tree_create(problem, task, roots->at[i]);
        for (uint32_t j = 0; j < workers->count; j++)
            tree->parents[workers->at[j]] = workers->at[j] == tree->root ? NF_NONE : tree->root;
        add_tree(problem, tree, 1.0 / roots->count, loads, stripes);
    }
    return true;
}

/* The double binary tree. Counted from 1, the odd positions are the leaves. The second tree is the
 * first, shifted by one. */
bool nf_split_double_tree(struct nf_problem *problem, const struct nf_task *task, double *loads,
                          nf_stripes *stripes, struct nf_error *error)
{
    if (!task->job->workers_fold || task->job->servers.count > 0)
        return nf_fail(error, NETFOLD_ERR_INVALID, "the job does not fold among its workers");
    struct nf_arena arena = {0};
    nf_numbers order = workers_by_place(problem, task, &arena);
    uint32_t count = (uint32_t)nf_max(order.count, 1);
    uint32_t top = (uint32_t)nf_power_below(count);

    for (uint32_t shift = 0; order.count > 0 && shift < 2; shift++) {
        struct nf_tree *tree = nf_tree_create(problem, task, order.at[(top - 1 + shift) % count]);

        for (uint32_t place = 1; place <= count; place++) {
            uint32_t bit = place & -place;
            uint32_t above = place & 2 * bit || place + bit > count ? place - bit : place + bit;

            if (place != top)
                tree->parents[order.at[(place - 1 + shift) % count]] =
                    order.at[(above - 1 + shift) % count];
        }
        add_tree(problem, tree, 0.5, loads, stripes);
    }
    nf_arena_free(&arena);
    return true;
}
