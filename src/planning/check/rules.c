#include "planning/check/rules.h"

#include "planning/check/traffic.h"

#include <string.h>

#define invalid(error, ...) nf_fail(error, NETFOLD_ERR_INVALID, __VA_ARGS__)

struct inspection {
    struct nf_arena arena;
    const struct nf_topology *topology;
    const struct nf_topo_job *job;
    struct nf_audited_job *audited;
    bool *serves; /* for each of the topology's nodes */
    double *arcs;
    double *intakes;
    double *memories;
    nf_demands upwards;
    nf_demands downwards;
};

/* The topology says who the workers are. A plan that does too must agree. */
static bool list_workers(const struct inspection *inspection, json_t *entry, struct nf_error *error)
{
    const nf_numbers *workers = &inspection->job->workers;
    const json_t *stated = json_object_get(entry, "workers");
    json_t *names = json_array();

    for (uint32_t i = 0; i < workers->count; i++)
        json_array_append_new(names,
                              json_string(nf_topo_name(inspection->topology, workers->at[i])));
    json_t *left = json_object(); /* of those that the plan states */
    for (size_t i = 0; i < json_array_size(stated); i++)
        json_object_set(left, json_string_value(json_array_get(stated, i)), json_null());
    for (uint32_t i = 0; i < workers->count; i++)
        json_object_del(left, nf_topo_name(inspection->topology, workers->at[i]));
    bool agrees =
        !stated || (json_array_size(stated) == workers->count && json_object_size(left) == 0);
    json_decref(left);
    json_object_set_new(entry, "workers", names);
    return agrees ||
           invalid(error, "job '%s' has other workers in the topology", inspection->job->name);
}

static bool find_nodes(struct inspection *inspection, struct nf_error *error)
{
    const struct nf_topology *topology = inspection->topology;
    const struct nf_stored_job *stored = &inspection->audited->stored;
    const uint32_t *hops =
        nf_topo_survey(topology, inspection->job->workers.at, 1, &inspection->arena).hops;

    for (uint32_t i = 0; i < stored->nodes; i++) {
        const char *name = nf_stored_name(stored, i);
        uint32_t node = nf_topo_find(topology, name);

        if (node == NF_NONE || strcmp(name, nf_topo_name(topology, node)) != 0)
            return invalid(error, "unknown node '%.64s'", name);
        if (hops[node] == NF_NONE)
            return invalid(error, "there is no path to '%s'", name);
        inspection->audited->nodes[i] = node;
    }
    return true;
}

static bool may_fold(const struct inspection *inspection, uint32_t stored)
{
    uint32_t node = inspection->audited->nodes[stored];

    return inspection->topology->nodes.at[node].aggregates || inspection->serves[node] ||
           (stored < inspection->audited->stored.workers && inspection->job->workers_fold);
}

/* A route lists the nodes between the two ends. */
static bool take_route(struct inspection *inspection, const json_t *route, struct nf_demand edge,
                       struct nf_error *error)
{
    const struct nf_topology *topology = inspection->topology;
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
        inspection->arcs[arc] += edge.amount;
        inspection->arcs[arc ^ 1] += inspection->job->reduces ? 0 : edge.amount;
        edge.from = next;
    }
    return true;
}

static bool take_edge(struct inspection *inspection, const struct nf_stored_tree *tree,
                      uint32_t child, struct nf_error *error)
{
    const struct nf_audited_job *audited = inspection->audited;
    struct nf_demand edge = {audited->nodes[child], audited->nodes[tree->parents[child]],
                             tree->share};
    const json_t *route = json_object_get(tree->routes, nf_stored_name(&audited->stored, child));

    if (!may_fold(inspection, tree->parents[child]))
        return invalid(error, "'%s' has children, but may not fold",
                       nf_topo_name(inspection->topology, edge.to));
    inspection->intakes[edge.to] += edge.amount;
    inspection->intakes[edge.from] += inspection->job->reduces ? 0 : edge.amount;
    if (route)
        return take_route(inspection, route, edge, error);
    if (edge.amount > 0)
        NF_PUSH(&inspection->arena, inspection->upwards, edge);
    if (edge.amount > 0 && !inspection->job->reduces)
        NF_PUSH(&inspection->arena, inspection->downwards,
                (struct nf_demand){edge.to, edge.from, edge.amount});
    return true;
}

static bool take_tree(struct inspection *inspection, const struct nf_stored_tree *tree,
                      struct nf_error *error)
{
    const struct nf_audited_job *audited = inspection->audited;

    if (inspection->job->servers.count > 0 && !inspection->serves[audited->nodes[tree->root]])
        return invalid(error, "its root '%s' is not one of the job's servers",
                       nf_stored_name(&audited->stored, tree->root));
    for (uint32_t node = 0; node < audited->stored.nodes; node++) {
        if (tree->parents[node] == NF_ABSENT)
            continue;
        if (node >= audited->stored.workers)
            inspection->memories[audited->nodes[node]] +=
                tree->share * nf_topo_bytes_for_rate(inspection->topology);
        if (node != tree->root && !take_edge(inspection, tree, node, error))
            return false;
    }
    return true;
}

static bool take_trees(struct inspection *inspection, struct nf_error *error)
{
    struct nf_audited_job *audited = inspection->audited;

    for (uint32_t i = 0; i < inspection->job->servers.count; i++)
        inspection->serves[inspection->job->servers.at[i]] = true;
    if (!find_nodes(inspection, error))
        return false;
    for (uint32_t i = 0; i < audited->stored.tree_count; i++) {
        if (!take_tree(inspection, &audited->stored.trees[i], error))
            return invalid(error, "tree %u: %s", i + 1, error->message);
    }
    audited->ambiguous =
        nf_traffic_route(inspection->topology, &inspection->upwards, inspection->arcs);
    nf_traffic_route(inspection->topology, &inspection->downwards, inspection->arcs);
    return true;
}

bool nf_rules_apply(struct nf_audit *audit, uint32_t job, double *taken, struct nf_error *error)
{
    const struct nf_topology *topology = audit->topology;
    struct inspection inspection = {{0}, topology, &topology->jobs.at[job], &audit->jobs[job]};
    json_t *entry = nf_plan_find_job(audit->plan, inspection.job->name, error);

    if (!entry || !list_workers(&inspection, entry, error) ||
        !nf_stored_read(&inspection.audited->stored, audit->plan, entry, error))
        return false;
    inspection.audited->nodes = NF_NEW(&audit->arena, uint32_t, inspection.audited->stored.nodes);
    inspection.serves = NF_NEW(&inspection.arena, bool, topology->nodes.count);
    inspection.arcs = taken;
    inspection.intakes = inspection.arcs + 2 * (size_t)topology->links.count;
    inspection.memories = inspection.intakes + topology->nodes.count;
    bool ok = take_trees(&inspection, error) ||
              invalid(error, "job '%s': %s", inspection.job->name, error->message);
    nf_arena_free(&inspection.arena);
    return ok;
}
