#include "planning/planner/problem.h"

#include "planning/planner/cuts.h"
#include "planning/planner/latency.h"
#include "proto/wire.h"

#include <math.h>
#include <string.h>

static void set_capacities(struct nf_problem *problem)
{
    const struct nf_topology *topology = problem->topology;

    for (uint32_t arc = 0; arc < 2 * topology->links.count; arc++)
        problem->capacities[arc] = (double)nf_arc_rate(topology, arc);
    for (uint32_t node = 0; node < topology->nodes.count; node++) {
        problem->capacities[nf_ingress_of(problem, node)] =
            (double)topology->nodes.at[node].agg_rate;
        problem->capacities[nf_memory_of(problem, node)] =
            (double)topology->nodes.at[node].agg_memory / nf_topo_bytes_for_rate(topology, 0);
    }
}

static void assign_roles(struct nf_problem *problem, struct nf_task *task)
{
    const struct nf_topology *topology = problem->topology;
    const struct nf_topo_job *job = task->job;
    nf_numbers aggregators = nf_topo_aggregators(topology, job, &problem->arena);

    task->roles = NF_NEW(&problem->arena, uint8_t, topology->nodes.count);
    for (uint32_t i = 0; i < job->workers.count; i++) {
        uint32_t node = job->workers.at[i];
        bool folds = job->workers_fold || topology->nodes.at[node].aggregates;

        task->roles[node] = NF_WORKS | (folds ? NF_FOLDS : 0);
        NF_PUSH(&problem->arena, task->participants, node);
    }
    for (uint32_t i = 0; i < job->servers.count; i++)
        task->roles[job->servers.at[i]] |= NF_FOLDS;
    for (uint32_t i = 0; i < aggregators.count; i++) {
        task->roles[aggregators.at[i]] = NF_FOLDS;
        NF_PUSH(&problem->arena, task->participants, aggregators.at[i]);
    }
}

static bool check_task(const struct nf_topology *topology, const struct nf_task *task,
                       struct nf_error *error)
{
    const struct nf_topo_job *job = task->job;
    bool alone = job->workers.count == 1;
    bool can_fold = false;

    for (uint32_t i = 0; i < task->participants.count; i++)
        can_fold |= task->roles[task->participants.at[i]] & NF_FOLDS;
    for (uint32_t i = 0; alone && i < job->servers.count; i++) {
        if (job->servers.at[i] == job->workers.at[0])
            break;
        alone = i + 1 < job->servers.count;
    }
    if (alone)
        return nf_topo_fail(topology, job->line, error,
                            "job '%s' has one worker, and so nothing to send", job->name);
    if (job->workers.count > NF_RANKS_MAX)
        return nf_topo_fail(topology, job->line, error, "job '%s' has more than %d workers%s",
                            job->name, NF_RANKS_MAX,
                            topology->default_job ? "; choose some with --workers" : "");
    return can_fold || nf_topo_fail(topology, job->line, error,
                                    "job '%s' has nowhere to fold: its workers may not, and it "
                                    "reaches no aggregator",
                                    job->name);
}

static bool meets_memory_limit(const struct nf_problem *problem, const struct nf_task *task)
{
    for (uint32_t i = task->job->workers.count; i < task->participants.count; i++) {
        if (problem->capacities[nf_memory_of(problem, task->participants.at[i])] > 0)
            return true;
    }
    return false;
}

static bool add_tasks(struct nf_problem *problem, struct nf_error *error)
{
    const struct nf_topology *topology = problem->topology;

    if (topology->jobs.count == 0)
        return nf_topo_fail(topology, 0, error, "it has no job, and no host without agg");
    problem->tasks = NF_NEW(&problem->arena, struct nf_task, topology->jobs.count);
    while (problem->task_count < topology->jobs.count) {
        struct nf_task *task = &problem->tasks[problem->task_count];

        task->number = problem->task_count++;
        task->job = &topology->jobs.at[task->number];
        assign_roles(problem, task);
        if (!check_task(topology, task, error))
            return false;
        if (problem->has_delays && meets_memory_limit(problem, task))
            task->least_round_trips = nf_least_round_trips(problem, task);
        task->ceiling = nf_cuts_bound(problem, task);
    }
    return true;
}

struct nf_problem *nf_problem_create(const struct nf_topology *topology, uint64_t seed,
                                     struct nf_error *error)
{
    struct nf_arena arena = {0};
    struct nf_problem *problem = NF_NEW(&arena, struct nf_problem, 1);

    problem->arena = arena;
    problem->topology = topology;
    problem->seed = seed;
    problem->has_delays = nf_topo_has_delays(topology);
    problem->distances = NF_NEW(&problem->arena, nf_time *, topology->nodes.count);
    problem->routes = nf_routes_create(topology, &problem->arena);
    problem->resources = nf_memory_of(problem, topology->nodes.count);
    problem->capacities = NF_NEW(&problem->arena, double, problem->resources);
    problem->totals = NF_NEW(&problem->arena, double, problem->resources);
    set_capacities(problem);
    if (nf_topo_check_paths(topology, error) && nf_topo_check_rates(topology, error) &&
        add_tasks(problem, error))
        return problem;
    nf_problem_destroy(problem);
    return NULL;
}

void nf_problem_destroy(struct nf_problem *problem)
{
    if (!problem)
        return;
    struct nf_arena arena = problem->arena;
    nf_arena_free(&arena);
}

double nf_node_ingress(const struct nf_problem *problem, uint32_t node)
{
    const nf_numbers *arcs = &problem->topology->nodes.at[node].arcs;
    double ingress = problem->capacities[nf_ingress_of(problem, node)];
    double links = 0;

    for (uint32_t i = 0; i < arcs->count; i++)
        links += problem->capacities[arcs->at[i] ^ 1];
    return ingress > 0 ? fmin(ingress, links) : links;
}

/* A worker's own data counts as one of its children. */
uint32_t nf_task_children_max(const struct nf_task *task, uint32_t node)
{
    if (!(task->roles[node] & NF_FOLDS))
        return 0;
    return NF_CHILDREN_MAX - (task->roles[node] & NF_WORKS ? 1 : 0);
}

double nf_fullness(const struct nf_problem *problem, const double *loads)
{
    double most = 0;

    for (uint32_t i = 0; i < problem->resources; i++) {
        if (problem->capacities[i] > 0 && loads[i] > most * problem->capacities[i])
            most = loads[i] / problem->capacities[i];
    }
    return most;
}

/* ---- Edges and trees ---- */

static void use(struct nf_problem *problem, uint32_t resource, double amount)
{
    if (problem->capacities[resource] > 0)
        NF_PUSH(&problem->arena, problem->scratch, (struct nf_use){resource, amount});
}

static void use_route(struct nf_problem *problem, uint32_t from, uint32_t to)
{
    const nf_hops *hops = nf_routes_spread(problem->routes, from, to);

    for (uint32_t i = 0; i < hops->count; i++)
        use(problem, hops->at[i].arc, hops->at[i].part);
    problem->steps += 20 * (uint64_t)hops->count;
}

static double memory_use(const struct nf_problem *problem, nf_time round_trip)
{
    return nf_topo_bytes_for_rate(problem->topology, round_trip) /
           nf_topo_bytes_for_rate(problem->topology, 0);
}

double nf_least_memory_use(const struct nf_problem *problem, const struct nf_task *task,
                           uint32_t node)
{
    return task->least_round_trips ? memory_use(problem, task->least_round_trips[node]) : 1;
}

const nf_uses *nf_edge_uses(struct nf_problem *problem, const struct nf_task *task, uint32_t child,
                            uint32_t parent, const nf_numbers *path)
{
    bool returns = !task->job->reduces;

    problem->scratch.count = 0;
    for (uint32_t i = 0; path && i < path->count; i++) {
        use(problem, path->at[i], 1);
        if (returns)
            use(problem, path->at[i] ^ 1, 1);
    }
    if (!path || path->count == 0) {
        use_route(problem, child, parent);
        if (returns)
            use_route(problem, parent, child);
    }
    use(problem, nf_ingress_of(problem, parent), 1);
    if (returns)
        use(problem, nf_ingress_of(problem, child), 1);
    if (!(task->roles[child] & NF_WORKS))
        use(problem, nf_memory_of(problem, child), nf_least_memory_use(problem, task, child));
    return &problem->scratch;
}

struct nf_tree *nf_tree_create(struct nf_problem *problem, const struct nf_task *task,
                               uint32_t root)
{
    uint32_t nodes = problem->topology->nodes.count;
    struct nf_tree *tree = NF_NEW(&problem->arena, struct nf_tree, 1);

    *tree = (struct nf_tree){task, root, NF_NEW(&problem->arena, uint32_t, nodes)};
    memset(tree->parents, 0xff, nodes * sizeof *tree->parents);
    return tree;
}

void nf_tree_set_path(struct nf_problem *problem, struct nf_tree *tree, uint32_t child,
                      const nf_numbers *path)
{
    if (!path || path->count == 0)
        return;
    if (!tree->paths)
        tree->paths = NF_NEW(&problem->arena, nf_numbers, problem->topology->nodes.count);
    tree->paths[child] = (nf_numbers){
        nf_arena_copy(&problem->arena, path->at, path->count, sizeof *path->at), path->count};
}

/* A lane has one window, so every aggregator of a tree needs slots for its whole round trip. */
static void set_memory_totals(struct nf_problem *problem, const struct nf_tree *tree)
{
    const nf_numbers *nodes = &tree->task->participants;
    double amount = memory_use(problem, tree->round_trip);

    for (uint32_t i = tree->task->job->workers.count; i < nodes->count; i++) {
        if (nodes->at[i] == tree->root || tree->parents[nodes->at[i]] != NF_NONE)
            problem->totals[nf_memory_of(problem, nodes->at[i])] = amount;
    }
}

void nf_tree_finish(struct nf_problem *problem, struct nf_tree *tree)
{
    const struct nf_task *task = tree->task;
    struct nf_arena arena = {0};
    uint32_t *children = NF_NEW(&arena, uint32_t, problem->topology->nodes.count);

    for (uint32_t i = 0; i < task->participants.count; i++) {
        uint32_t node = task->participants.at[i];
        uint32_t parent = tree->parents[node];

        if (parent == NF_NONE)
            continue;
        tree->too_wide |= ++children[parent] > nf_task_children_max(task, parent);
        nf_uses_add(
            nf_edge_uses(problem, task, node, parent, tree->paths ? &tree->paths[node] : NULL), 1,
            problem->totals);
    }
    tree->round_trip = nf_tree_round_trip(problem, tree);
    set_memory_totals(problem, tree);
    problem->scratch.count = 0;
    for (uint32_t i = 0; i < problem->resources; i++) {
        if (problem->totals[i] > 0)
            use(problem, i, problem->totals[i]);
        problem->totals[i] = 0;
    }
    problem->steps += problem->resources;
    tree->uses = (nf_uses){nf_arena_copy(&problem->arena, problem->scratch.at,
                                         problem->scratch.count, sizeof(struct nf_use)),
                           problem->scratch.count};
    nf_arena_free(&arena);
}
