#include "controller/solver.h"

#include "controller/jobs.h"
#include "controller/placement.h"
#include "controller/regions.h"
#include "controller/registry.h"
#include "planning/check/rules.h"
#include "planning/planner/planner.h"

#include <math.h>
#include <string.h>

#define TREES 16
#define TREES_WHEN_LARGE 8 /* so that a plan fits in a message */
#define LARGE 4096         /* workers */

/* Where a quota allows only some aggregators, those that the job has go first, then the nearest. */
static bool *find_barred(struct nf_controller *controller, const struct nf_admitted *job,
                         const nf_numbers *workers, const char **why)
{
    struct nf_topology *topology = controller->map.topology;
    struct nf_allowance allowance = nf_regions_allowance(job);
    nf_numbers order =
        nf_topo_survey(topology, workers->at, workers->count, &topology->arena).order;
    bool *barred = NF_NEW(&topology->arena, bool, topology->nodes.count);
    bool any = false;

    for (uint32_t i = 0; i < order.count; i++) {
        const struct nf_registered *aggregator = topology->nodes.at[order.at[i]].aggregates
                                                     ? nf_registry_at(controller, order.at[i])
                                                     : NULL;

        barred[order.at[i]] = !aggregator || !nf_regions_grant(&allowance, aggregator);
        any |= !barred[order.at[i]];
    }
    *why = any ? NULL : allowance.why;
    return barred;
}

static void pose_problem(struct nf_controller *controller, json_t *answers)
{
    struct nf_topology *topology = controller->map.topology;

    for (uint32_t link = 0; link < topology->links.count; link++)
        topology->links.at[link].load = nf_map_load(&controller->map, link);
    topology->jobs.count = 0;
    for (const struct nf_admitted *job = controller->jobs; job; job = job->next) {
        struct nf_topo_job task = {job->id, .weight = nf_job_weight(job), .workers_fold = true};
        const char *why = NULL;

        if (!nf_placement_is_planned(job))
            continue;
        task.workers = nf_job_workers(job, &topology->arena);
        task.barred = find_barred(controller, job, &task.workers, &why);
        NF_PUSH(&topology->arena, topology->jobs, task);
        json_object_set_new(answers, job->id, json_pack("{ss*}", "why", why));
    }
}

/* What the job's entry in the plan needs and takes. NULL if the job cannot run on it. */
static json_t *examine(struct nf_controller *controller, uint32_t index, json_t *entry)
{
    struct nf_topology *topology = controller->map.topology;
    struct nf_audit audit = {{0}, topology, json_pack("{s[O]}", "jobs", entry)};
    uint32_t arcs = 2 * topology->links.count;
    double *taken = NF_NEW(&audit.arena, double, arcs + 2 * (size_t)topology->nodes.count);
    json_t *addresses = json_array();
    json_t *usage = json_array();
    struct nf_error ignored;

    audit.jobs = NF_NEW(&audit.arena, struct nf_audited_job, topology->jobs.count);
    const struct nf_audited_job *job = &audit.jobs[index];
    bool ok = audit.plan && nf_rules_apply(&audit, index, taken, &ignored);
    for (uint32_t i = job->stored.workers; ok && i < job->stored.nodes; i++) {
        ok = !topology->jobs.at[index].barred[job->nodes[i]];
        if (ok)
            json_array_append_new(
                addresses, json_string(nf_registry_at(controller, job->nodes[i])->address.text));
    }
    for (uint32_t arc = 0; arc < arcs; arc++) {
        if (taken[arc] > 0) {
            json_array_append_new(usage, json_integer(arc));
            json_array_append_new(usage, json_real(taken[arc]));
        }
    }
    nf_arena_free(&audit.arena);
    return ok ? json_pack("{sO so so}", "plan", entry, "aggregators", addresses, "usage", usage)
              : NULL;
}

static json_t *examine_kept(struct nf_controller *controller, uint32_t index)
{
    const struct nf_admitted *job =
        nf_jobs_find(controller, controller->map.topology->jobs.at[index].name);
    json_t *entry = json_deep_copy(json_object_get(job->assignment, "plan"));
    json_t *kept = entry && !job->displaced &&
                           json_equal(job->nodes, json_object_get(job->assignment, "nodes"))
                       ? examine(controller, index, entry)
                       : NULL;

    return kept && json_equal(json_object_get(kept, "aggregators"), nf_job_aggregators(job)) ? kept
                                                                                             : NULL;
}

/* The rates that the jobs get from one kind of trees, or where they have none from the fresh. */
static const struct nf_audit *rate(const struct nf_topology *topology, const json_t *answers,
                                   const char *kind)
{
    json_t *entries = json_array();
    struct nf_error ignored;

    for (uint32_t i = 0; i < topology->jobs.count; i++) {
        const json_t *answer = json_object_get(answers, topology->jobs.at[i].name);
        const json_t *choice =
            json_object_get(answer, json_object_get(answer, kind) ? kind : "fresh");
        json_t *entry = json_copy(json_object_get(choice, "plan"));

        json_object_del(entry, "rate_bps");
        json_object_del(entry, "bound_bps");
        json_array_append_new(entries, entry);
    }
    const struct nf_audit *audit = nf_check(topology, json_pack("{so}", "jobs", entries), &ignored);
    for (uint32_t i = 0; audit && i < topology->jobs.count; i++)
        json_object_set_new(
            json_object_get(json_object_get(answers, topology->jobs.at[i].name), kind), "rate_bps",
            nf_json_count((uint64_t)audit->jobs[i].rate));
    return audit;
}

/* The larger of two ratios: of the rates' geometric means, and of the worst rates for a weight. */
static double find_gain(const struct nf_topology *topology, const struct nf_audit *fresh,
                        const struct nf_audit *kept)
{
    double logs = 0;
    double worst_fresh = INFINITY;
    double worst_kept = INFINITY;

    if (!fresh || !kept)
        return 1;
    for (uint32_t i = 0; i < topology->jobs.count; i++) {
        logs += log((fresh->jobs[i].rate + 1) / (kept->jobs[i].rate + 1));
        worst_fresh = fmin(worst_fresh, (fresh->jobs[i].rate + 1) / topology->jobs.at[i].weight);
        worst_kept = fmin(worst_kept, (kept->jobs[i].rate + 1) / topology->jobs.at[i].weight);
    }
    return fmax(exp(logs / topology->jobs.count), worst_fresh / worst_kept);
}

json_t *nf_solve(struct nf_controller *controller)
{
    struct nf_topology *topology = controller->map.topology;
    struct nf_planner_options options = {.seed = 1, .trees = TREES};
    json_t *answers = json_object();
    struct nf_error error;

    pose_problem(controller, answers);
    for (uint32_t i = 0; i < topology->jobs.count; i++)
        options.trees =
            topology->jobs.at[i].workers.count > LARGE ? TREES_WHEN_LARGE : options.trees;
    struct nf_planner *planner = nf_planner_create(topology, options, &error);
    const struct nf_audit *audit = planner ? nf_planner_run(planner, *nf_algorithms, &error) : NULL;
    if (!audit)
        return nf_message_from_error(&error);
    for (uint32_t i = 0; i < topology->jobs.count; i++) {
        json_t *answer = json_object_get(answers, topology->jobs.at[i].name);

        json_object_set_new(answer, "fresh", examine(controller, i, audit->jobs[i].stored.entry));
        json_object_set_new(answer, "kept", examine_kept(controller, i));
        /* The bits of its sums depend on the trees, so it stays where it can. */
        if (nf_jobs_find(controller, topology->jobs.at[i].name)->ordered &&
            json_object_get(answer, "kept"))
            json_object_set(answer, "fresh", json_object_get(answer, "kept"));
    }
    return json_pack(
        "{sf so}", "gain",
        find_gain(topology, rate(topology, answers, "fresh"), rate(topology, answers, "kept")),
        "jobs", answers);
}
