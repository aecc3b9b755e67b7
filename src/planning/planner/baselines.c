/* LBMM and ATP, which give the servers equal shares. */
#include "planning/planner/algorithms.h"

#include "proto/wire.h"

#include <math.h>
#include <string.h>

#define PATHS_MAX 16
#define RATES_MAX 24 /* The most rates that ATP tries. */

bool nf_split_all(struct nf_problem *problem, nf_splitter *split, nf_stripes *stripes,
                  struct nf_error *error)
{
    double *loads = NF_NEW(&problem->arena, double, problem->resources);

    for (uint32_t i = 0; i < problem->task_count; i++) {
        if (!split(problem, &problem->tasks[i], loads, stripes, error))
            return false;
    }
    return true;
}

nf_numbers nf_servers_of(struct nf_problem *problem, const struct nf_task *task)
{
    nf_numbers kinds[3] = {0}; /* Spare hosts, workers and switches. */
    nf_numbers all = task->job->servers;
    nf_numbers servers = {0};

    for (uint32_t i = 0; i < task->participants.count; i++) {
        uint32_t node = task->participants.at[i];
        int kind = problem->topology->nodes.at[node].is_switch ? 2 : task->roles[node] & NF_WORKS;

        if (task->roles[node] & NF_FOLDS)
            NF_PUSH(&problem->arena, kinds[kind], node);
    }
    for (size_t i = 0; i < NF_LENGTH(kinds) && all.count == 0; i++)
        all = kinds[i];
    uint64_t count = nf_min(all.count, NF_LANES_MAX);
    for (uint64_t i = 0; i < count; i++)
        NF_PUSH(&problem->arena, servers, all.at[i * all.count / count]);
    return servers;
}

nf_paths nf_candidate_paths(struct nf_problem *problem, uint32_t from, uint32_t to, uint32_t most,
                            struct nf_arena *arena)
{
    nf_paths paths = {0};

    if (problem->topology->routing != NF_ROUTING_FREE) {
        NF_PUSH(arena, paths, (nf_numbers){0});
        return paths;
    }
    for (uint64_t flow = 0; flow < 4 * (uint64_t)most && paths.count < most; flow++) {
        const nf_numbers *path =
            nf_routes_walk(problem->routes, from, to, flow ? flow + ((uint64_t)from << 32) : 0);
        uint32_t i = 0;

        while (i < paths.count &&
               memcmp(paths.at[i].at, path->at, path->count * sizeof(uint32_t)) != 0)
            i++;
        if (i == paths.count)
            NF_PUSH(arena, paths,
                    (nf_numbers){nf_arena_copy(arena, path->at, path->count, sizeof(uint32_t)),
                                 path->count});
    }
    return paths;
}

struct sender {
    struct nf_problem *problem;
    const struct nf_task *task;
    nf_numbers servers;
    double *loads;
    double share; /* Each server's share, times the job's weight. */
};

/* The sum of squares tells apart the paths that share their fullest link. */
static double crowding(const struct sender *sender, const nf_numbers *path)
{
    double most = 0;
    double squares = 0;

    for (uint32_t i = 0; i < path->count; i++) {
        double fullness =
            (sender->loads[path->at[i]] + sender->share) / sender->problem->capacities[path->at[i]];

        most = fmax(most, fullness);
        squares += fullness * fullness;
    }
    return most + 1e-3 * sqrt(squares);
}

static void send_to(struct sender *sender, struct nf_tree *tree, uint32_t child, uint32_t parent)
{
    struct nf_arena arena = {0};
    nf_paths paths = nf_candidate_paths(sender->problem, child, parent, PATHS_MAX, &arena);
    const nf_numbers *best = paths.at;

    for (uint32_t i = 1; i < paths.count; i++)
        best = crowding(sender, &paths.at[i]) < crowding(sender, best) ? &paths.at[i] : best;
    tree->parents[child] = parent;
    nf_tree_set_path(sender->problem, tree, child, best);
    nf_uses_add(nf_edge_uses(sender->problem, sender->task, child, parent, best), sender->share,
                sender->loads);
    nf_arena_free(&arena);
}

/* `racks` has the switch that folds each worker's data, or NF_NONE. */
static void send_all(struct sender *sender, const uint32_t *racks, nf_stripes *stripes)
{
    const nf_numbers *workers = &sender->task->job->workers;

    for (uint32_t i = 0; i < sender->servers.count; i++) {
        uint32_t server = sender->servers.at[i];
        struct nf_tree *tree = nf_tree_create(sender->problem, sender->task, server);

        for (uint32_t j = 0; j < workers->count; j++) {
            uint32_t rack = racks && racks[j] != NF_NONE ? racks[j] : server;

            if (workers->at[j] == server)
                continue;
            send_to(sender, tree, workers->at[j], rack);
            if (rack != server && tree->parents[rack] == NF_NONE)
                send_to(sender, tree, rack, server);
        }
        nf_tree_finish(sender->problem, tree);
        NF_PUSH(&sender->problem->arena, *stripes,
                (struct nf_stripe){tree, 1.0 / sender->servers.count});
    }
}

static struct sender sender_for(struct nf_problem *problem, const struct nf_task *task,
                                double *loads)
{
    nf_numbers servers = nf_servers_of(problem, task);

    return (struct sender){problem, task, servers, loads, task->job->weight / servers.count};
}

bool nf_split_lbmm(struct nf_problem *problem, const struct nf_task *task, double *loads,
                   nf_stripes *stripes, struct nf_error *error)
{
    struct sender sender = sender_for(problem, task, loads);

    (void)error;
    send_all(&sender, NULL, stripes);
    return true;
}

/* ---- ATP ---- */

static uint32_t rack_of(const struct sender *sender, uint32_t worker)
{
    const struct nf_topology *topology = sender->problem->topology;
    const nf_numbers *arcs = &topology->nodes.at[worker].arcs;

    for (uint32_t i = 0; i < arcs->count; i++) {
        uint32_t node = nf_arc_to(topology, arcs->at[i]);

        if (topology->nodes.at[node].is_switch && sender->task->roles[node] == NF_FOLDS)
            return node;
    }
    return NF_NONE;
}

/* The highest rate at which a switch can fold so many workers. */
static double rate_for(const struct sender *sender, uint32_t rack, uint32_t workers)
{
    const struct nf_problem *problem = sender->problem;
    double ingress = problem->capacities[nf_ingress_of(problem, rack)];
    double memory = problem->capacities[nf_memory_of(problem, rack)] /
                    nf_least_memory_use(problem, sender->task, rack);

    return fmin(ingress > 0 ? ingress / (workers + !sender->task->job->reduces) : INFINITY,
                memory > 0 ? memory : INFINITY);
}

/* Each switch folds as many of its workers as it can at that rate, unless that is only one.
 * Returns the next higher rate at which that would be fewer somewhere. */
static double assign_racks(const struct sender *sender, double rate, uint32_t *racks)
{
    const nf_numbers *workers = &sender->task->job->workers;
    struct nf_arena arena = {0};
    uint32_t *counts = NF_NEW(&arena, uint32_t, sender->problem->topology->nodes.count);
    double next = INFINITY;

    for (uint32_t i = 0; i < workers->count; i++) {
        racks[i] = rack_of(sender, workers->at[i]);
        if (racks[i] != NF_NONE && rate_for(sender, racks[i], counts[racks[i]] + 1) > rate)
            counts[racks[i]]++;
        else
            racks[i] = NF_NONE;
    }
    for (uint32_t i = 0; i < workers->count; i++) {
        if (racks[i] != NF_NONE && counts[racks[i]] == 1)
            racks[i] = NF_NONE;
        if (racks[i] != NF_NONE)
            next = fmin(next, rate_for(sender, racks[i], counts[racks[i]]));
    }
    nf_arena_free(&arena);
    return next;
}

/* What a switch cannot take goes past it. The rate decides that, and depends on it, so this tries
 * each rate at which something changes. */
bool nf_split_atp(struct nf_problem *problem, const struct nf_task *task, double *loads,
                  nf_stripes *stripes, struct nf_error *error)
{
    struct nf_arena arena = {0};
    struct sender sender = sender_for(problem, task, NULL);
    uint32_t *racks = NF_NEW(&arena, uint32_t, task->job->workers.count);
    nf_stripes best = {0};
    double least = INFINITY;
    double rate = 0;

    (void)error;
    for (int i = 0; i < RATES_MAX && rate < task->ceiling; i++) {
        nf_stripes trial = {0};

        rate = assign_racks(&sender, rate, racks);
        sender.loads = nf_arena_copy(&arena, loads, problem->resources, sizeof *loads);
        send_all(&sender, racks, &trial);
        if (nf_fullness(problem, sender.loads) < least * (1 - 1e-9)) {
            least = nf_fullness(problem, sender.loads);
            best = trial;
        }
    }
    for (uint32_t i = 0; i < best.count; i++) {
        nf_uses_add(&best.at[i].tree->uses, sender.share, loads);
        NF_PUSH(&problem->arena, *stripes, best.at[i]);
    }
    nf_arena_free(&arena);
    return true;
}
