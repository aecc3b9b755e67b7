/* Cutting the network above a tier splits it into parts: hosts, then racks, then pods. Cutting its
 * slowest links does so too. The LP needs those cuts as well, because it scales each job's rate by
 * this bound. */
#include "planning/planner/cuts.h"

#include <math.h>

#define TIERS_MAX 8
#define SLOW 100 /* A link is slow if its rate is this many times below the bound so far. */

struct part {
    uint32_t leader; /* The parent in a union-find structure. */
    uint32_t workers;
    bool has_server;
    double exits; /* The total rate of the links that leave the part. */
};

static struct part *part_of(struct part *parts, uint32_t node)
{
    while (parts[node].leader != node)
        node = parts[node].leader = parts[parts[node].leader].leader;
    return &parts[node];
}

static struct part *cut(const struct nf_problem *problem, const struct nf_task *task, uint32_t tier,
                        double slow, struct nf_arena *arena)
{
    const struct nf_topology *topology = problem->topology;
    const struct nf_topo_node *nodes = topology->nodes.at;
    struct part *parts = NF_NEW(arena, struct part, topology->nodes.count);

    for (uint32_t node = 0; node < topology->nodes.count; node++)
        parts[node].leader = node;
    for (uint32_t link = 0; tier > 0 && link < topology->links.count; link++) {
        const uint32_t *ends = topology->links.at[link].ends;
        uint32_t leader = part_of(parts, ends[1])->leader;

        if (nodes[ends[0]].tier <= tier && nodes[ends[1]].tier <= tier &&
            problem->capacities[(size_t)2 * link] > slow)
            part_of(parts, ends[0])->leader = leader;
    }
    for (uint32_t arc = 0; arc < 2 * topology->links.count; arc++) {
        struct part *from = part_of(parts, nf_arc_from(topology, arc));

        if (from != part_of(parts, nf_arc_to(topology, arc)))
            from->exits += problem->capacities[arc];
    }
    for (uint32_t i = 0; i < task->job->workers.count; i++)
        part_of(parts, task->job->workers.at[i])->workers++;
    for (uint32_t i = 0; i < task->job->servers.count; i++)
        part_of(parts, task->job->servers.at[i])->has_server = true;
    return parts;
}

/* A whole copy leaves every part whose workers need something outside it. */
static double bound_by_each(const struct nf_task *task, const struct part *parts, uint32_t nodes)
{
    const struct nf_topo_job *job = task->job;
    double bound = INFINITY;

    for (const struct part *part = parts; part < parts + nodes; part++) {
        bool needs_outside = (job->servers.count > 0 && !part->has_server) ||
                             (!job->reduces && part->workers < job->workers.count);

        if (part->workers > 0 && needs_outside)
            bound = fmin(bound, part->exits);
    }
    return bound;
}

/* An allreduce over p parts has at least p - 1 edges between parts or aggregators outside them.
 * Each edge delivers a copy at both its ends. */
static double bound_by_all(const struct nf_problem *problem, const struct nf_task *task,
                           struct part *parts)
{
    double room = 0;
    uint32_t count = 0;

    for (uint32_t node = 0; node < problem->topology->nodes.count; node++) {
        count += parts[node].workers > 0;
        room += parts[node].workers > 0 ? parts[node].exits : 0;
        if (task->roles[node] == NF_FOLDS && part_of(parts, node)->workers == 0)
            room += nf_node_ingress(problem, node);
    }
    return count > 1 && !task->job->reduces ? room / (2 * (count - 1)) : INFINITY;
}

/* Every worker other than a root sends to a node that folds, and one edge ends at a server. */
static double bound_by_ingress(const struct nf_problem *problem, const struct nf_task *task)
{
    const struct nf_topo_job *job = task->job;
    uint32_t senders = job->workers.count;
    double folding_capacity = 0;
    double servers = 0;

    for (uint32_t i = 0; i < task->participants.count; i++) {
        uint32_t node = task->participants.at[i];

        folding_capacity += task->roles[node] & NF_FOLDS ? nf_node_ingress(problem, node) : 0;
        if (task->roles[node] == (NF_WORKS | NF_FOLDS))
            senders = job->workers.count - 1;
    }
    for (uint32_t i = 0; i < job->servers.count; i++)
        servers += nf_node_ingress(problem, job->servers.at[i]);
    return fmin(senders > 0 ? folding_capacity / senders : INFINITY,
                servers > 0 ? servers : INFINITY);
}

static double bound_by_cut(const struct nf_problem *problem, const struct nf_task *task,
                           uint32_t tier, double slow)
{
    struct nf_arena arena = {0};
    struct part *parts = cut(problem, task, tier, slow, &arena);
    double bound = fmin(bound_by_each(task, parts, problem->topology->nodes.count),
                        bound_by_all(problem, task, parts));

    nf_arena_free(&arena);
    return bound;
}

double nf_cuts_bound(const struct nf_problem *problem, const struct nf_task *task)
{
    const struct nf_topology *topology = problem->topology;
    double bound = bound_by_ingress(problem, task);
    uint32_t top = 1;

    for (uint32_t node = 0; node < topology->nodes.count; node++)
        top = (uint32_t)nf_max(top, topology->nodes.at[node].tier);
    for (uint32_t tier = 0; tier < nf_min(top, TIERS_MAX); tier++)
        bound = fmin(bound, bound_by_cut(problem, task, tier, 0));
    for (double before = INFINITY; bound < before;) {
        before = bound;
        bound = fmin(bound, bound_by_cut(problem, task, NF_NONE, bound / SLOW));
    }
    return bound;
}
