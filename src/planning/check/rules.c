#include "planning/check/rules.h"

#include "planning/check/traffic.h"

#include <string.h>

#define invalid(error, ...) nf_fail(error, NETFOLD_ERR_INVALID, __VA_ARGS__)

struct checker {
    struct nf_arena arena;
    const struct nf_topology *topology;
    const struct nf_topo_job *job;
    struct nf_audited_job *audited;
    bool *serves; /* Whether each node of the topology is one of the job's servers. */
    double *arcs;
    double *ingresses;
    double *memories;
    nf_traffic_flows upwards;
    nf_traffic_flows downwards;
    /* For each tree and node, the round trip to its parent. It is NULL if no link has a delay. */
    nf_time *round_trips;
};

/* The topology defines the workers. If the plan lists them too, the lists must agree. */
static bool list_workers(const struct checker *checker, json_t *entry, struct nf_error *error)
{
    const nf_numbers *workers = &checker->job->workers;
    const json_t *stated = json_object_get(entry, "workers");
    json_t *names = json_array();

    for (uint32_t i = 0; i < workers->count; i++)
        json_array_append_new(names, json_string(nf_topo_name(checker->topology, workers->at[i])));
    json_t *left = json_object(); /* The plan's workers that the topology's job does not have. */
    for (size_t i = 0; i < json_array_size(stated); i++)
        json_object_set(left, json_string_value(json_array_get(stated, i)), json_null());
    for (uint32_t i = 0; i < workers->count; i++)
        json_object_del(left, nf_topo_name(checker->topology, workers->at[i]));
    bool agrees =
        !stated || (json_array_size(stated) == workers->count && json_object_size(left) == 0);
    json_decref(left);
    json_object_set_new(entry, "workers", names);
    return agrees ||
           invalid(error, "job '%s' has other workers in the topology%s", checker->job->name,
                   checker->topology->default_job ? "; give the plan's with --workers" : "");
}

static bool find_nodes(struct checker *checker, struct nf_error *error)
{
    const struct nf_topology *topology = checker->topology;
    const struct nf_stored_job *stored = &checker->audited->stored;
    const uint32_t *hops =
        nf_topo_survey(topology, checker->job->workers.at, 1, &checker->arena).hops;

    for (uint32_t i = 0; i < stored->nodes; i++) {
        const char *name = nf_stored_name(stored, i);
        uint32_t node = nf_topo_find(topology, name);

        if (node == NF_NONE || strcmp(name, nf_topo_name(topology, node)) != 0)
            return invalid(error, "unknown node '%.64s'", name);
        if (hops[node] == NF_NONE)
            return invalid(error, "there is no path to '%s'", name);
        checker->audited->nodes[i] = node;
    }
    return true;
}

static bool may_fold(const struct checker *checker, uint32_t stored)
{
    uint32_t node = checker->audited->nodes[stored];

    return checker->topology->nodes.at[node].aggregates || checker->serves[node] ||
           (stored < checker->audited->stored.workers && checker->job->workers_fold);
}

/* A route lists the nodes between the two ends. */
static bool take_route(struct checker *checker, const json_t *route, struct nf_traffic_flow edge,
                       struct nf_error *error)
{
    const struct nf_topology *topology = checker->topology;
    const char *child = nf_topo_name(topology, edge.from);

    if (topology->routing != NF_ROUTING_FREE)
        return invalid(error,
                       "'%s' has a route of its own, but IP routes this network: use a relay, or "
                       "--routing free",
                       child);
    if (!json_is_array(route))
        return invalid(error, "the route of '%s' is not a list", child);
    for (size_t i = 0; i <= json_array_size(route); i++) {
        const char *name = i < json_array_size(route) ? json_string_value(json_array_get(route, i))
                                                      : nf_topo_name(topology, edge.to);
        uint32_t next = name ? nf_topo_find(topology, name) : NF_NONE;
        uint32_t arc = next == NF_NONE ? NF_NONE : nf_topo_find_arc(topology, edge.from, next);

        if (arc == NF_NONE)
            return invalid(error, "on the route of '%s', no link joins '%s' and '%.64s'", child,
                           nf_topo_name(topology, edge.from), name ? name : "");
        checker->arcs[arc] += edge.amount;
        checker->arcs[arc ^ 1] += checker->job->reduces ? 0 : edge.amount;
        if (edge.delay)
            *edge.delay += 2 * nf_arc_delay(topology, arc);
        edge.from = next;
    }
    return true;
}

static nf_time *round_trips_of(const struct checker *checker, const struct nf_stored_tree *tree)
{
    const struct nf_stored_job *stored = &checker->audited->stored;

    return checker->round_trips + (size_t)(tree - stored->trees) * stored->nodes;
}

static bool take_edge(struct checker *checker, const struct nf_stored_tree *tree, uint32_t child,
                      struct nf_error *error)
{
    const struct nf_audited_job *audited = checker->audited;
    struct nf_traffic_flow edge = {
        audited->nodes[child], audited->nodes[tree->parents[child]], tree->share,
        checker->round_trips ? round_trips_of(checker, tree) + child : NULL};
    const json_t *route = json_object_get(tree->routes, nf_stored_name(&audited->stored, child));

    if (!may_fold(checker, tree->parents[child]))
        return invalid(error, "'%s' has children, but may not fold",
                       nf_topo_name(checker->topology, edge.to));
    checker->ingresses[edge.to] += edge.amount;
    checker->ingresses[edge.from] += checker->job->reduces ? 0 : edge.amount;
    if (route)
        return take_route(checker, route, edge, error);
    if (edge.amount > 0)
        NF_PUSH(&checker->arena, checker->upwards, edge);
    if (edge.amount > 0 && (!checker->job->reduces || edge.delay))
        NF_PUSH(&checker->arena, checker->downwards,
                (struct nf_traffic_flow){edge.to, edge.from, edge.amount, edge.delay});
    return true;
}

static bool take_tree(struct checker *checker, const struct nf_stored_tree *tree,
                      struct nf_error *error)
{
    const struct nf_audited_job *audited = checker->audited;

    if (checker->job->servers.count > 0 && !checker->serves[audited->nodes[tree->root]])
        return invalid(error, "its root '%s' is not one of the job's servers",
                       nf_stored_name(&audited->stored, tree->root));
    for (uint32_t node = 0; node < audited->stored.nodes; node++) {
        if (tree->parents[node] != NF_ABSENT && node != tree->root &&
            !take_edge(checker, tree, node, error))
            return false;
    }
    return true;
}

/* Returns the longest round trip from any node to the root. */
static nf_time time_tree(const struct checker *checker, const struct nf_stored_tree *tree)
{
    uint32_t nodes = checker->audited->stored.nodes;
    nf_time *times = round_trips_of(checker, tree);
    struct nf_arena arena = {0};
    bool *reaches_root = NF_NEW(&arena, bool, nodes); /* Its entry in `times` is the whole way. */
    nf_numbers way = {0};
    nf_time longest = 0;

    reaches_root[tree->root] = true;
    for (uint32_t worker = 0; worker < checker->audited->stored.workers; worker++) {
        for (uint32_t node = worker; !reaches_root[node]; node = tree->parents[node])
            NF_PUSH(&arena, way, node);
        while (way.count > 0) {
            uint32_t node = way.at[--way.count];

            times[node] += times[tree->parents[node]];
            reaches_root[node] = true;
        }
        longest = nf_max(longest, times[worker]);
    }
    nf_arena_free(&arena);
    return longest;
}

/* Whatever the plan says of a round trip, the topology decides. */
static void take_memory(struct checker *checker, uint32_t index)
{
    struct nf_audited_job *audited = checker->audited;
    struct nf_stored_tree *tree = &audited->stored.trees[index];

    nf_stored_set_round_trip(&audited->stored, index,
                             checker->round_trips && tree->share > 0 ? time_tree(checker, tree)
                                                                     : 0);
    for (uint32_t node = audited->stored.workers; node < audited->stored.nodes; node++) {
        if (tree->parents[node] != NF_ABSENT)
            checker->memories[audited->nodes[node]] +=
                tree->share * nf_topo_bytes_for_rate(checker->topology, tree->round_trip);
    }
}

static bool take_trees(struct checker *checker, struct nf_error *error)
{
    struct nf_audited_job *audited = checker->audited;

    for (uint32_t i = 0; i < checker->job->servers.count; i++)
        checker->serves[checker->job->servers.at[i]] = true;
    if (!find_nodes(checker, error))
        return false;
    if (nf_topo_has_delays(checker->topology))
        checker->round_trips = NF_NEW(&checker->arena, nf_time,
                                      (size_t)audited->stored.tree_count * audited->stored.nodes);
    for (uint32_t i = 0; i < audited->stored.tree_count; i++) {
        if (!take_tree(checker, &audited->stored.trees[i], error))
            return invalid(error, "tree %u: %s", i + 1, error->message);
    }
    audited->ambiguous = nf_traffic_route(checker->topology, &checker->upwards, checker->arcs);
    /* A reduce's acknowledgements take time, but their load does not count. */
    nf_traffic_route(checker->topology, &checker->downwards,
                     checker->job->reduces ? NF_NEW(&checker->arena, double,
                                                    2 * (size_t)checker->topology->links.count)
                                           : checker->arcs);
    for (uint32_t i = 0; i < audited->stored.tree_count; i++)
        take_memory(checker, i);
    return true;
}

bool nf_rules_apply(struct nf_audit *audit, uint32_t job, double *taken, struct nf_error *error)
{
    const struct nf_topology *topology = audit->topology;
    struct checker checker = {{0}, topology, &topology->jobs.at[job], &audit->jobs[job]};
    json_t *entry = nf_plan_find_job(audit->plan, checker.job->name, error);

    if (!entry || !list_workers(&checker, entry, error) ||
        !nf_stored_read(&checker.audited->stored, audit->plan, entry, error))
        return false;
    checker.audited->nodes = NF_NEW(&audit->arena, uint32_t, checker.audited->stored.nodes);
    checker.serves = NF_NEW(&checker.arena, bool, topology->nodes.count);
    checker.arcs = taken;
    checker.ingresses = checker.arcs + 2 * (size_t)topology->links.count;
    checker.memories = checker.ingresses + topology->nodes.count;
    bool ok = take_trees(&checker, error) ||
              invalid(error, "job '%s': %s", checker.job->name, error->message);
    nf_arena_free(&checker.arena);
    return ok;
}
