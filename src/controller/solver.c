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
#define TREES_WHEN_LARGE 8 /* With more, a plan might not fit in a message. */
#define LARGE 4096         /* In workers. */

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

/* The solution's jobs are in the order of the topology's. */
static void pose_problem(struct nf_controller *controller, struct nf_solution *solution)
{
    struct nf_topology *topology = controller->map.topology;

    for (uint32_t link = 0; link < topology->links.count; link++)
        topology->links.at[link].load = nf_map_load(&controller->map, link);
    topology->jobs.count = 0;
    for (const struct nf_admitted *job = controller->jobs; job; job = job->next) {
        struct nf_topo_job task = {job->record->id, .weight = nf_job_weight(job),
                                   .workers_fold = true, .workers = job->workers};
        struct nf_solved_job solved = {job->request.job};

        if (!nf_placement_is_planned(job))
            continue;
        task.barred = find_barred(controller, job, &task.workers, &solved.why);
        NF_PUSH(&topology->arena, topology->jobs, task);
        NF_PUSH(&topology->arena, solution->jobs, solved);
    }
}

/* Works out what a job's entry of a plan needs and takes. The result is empty if the job cannot run
 * on it. */
static struct nf_candidate evaluate(struct nf_controller *controller, uint32_t index, json_t *entry)
{
    struct nf_topology *topology = controller->map.topology;
    struct nf_audit audit = {{0}, topology, json_pack("{s[O]}", "jobs", entry)};
    uint32_t arcs = 2 * topology->links.count;
    double *taken = NF_NEW(&audit.arena, double, arcs + 2 * (size_t)topology->nodes.count);
    struct nf_candidate candidate = {0};
    struct nf_error ignored;

    audit.jobs = NF_NEW(&audit.arena, struct nf_audited_job, topology->jobs.count);
    const struct nf_audited_job *job = &audit.jobs[index];
    bool ok = audit.plan && nf_rules_apply(&audit, index, taken, &ignored) &&
              job->stored.nodes - job->stored.workers <= NF_AGGREGATORS_MAX;
    for (uint32_t i = job->stored.workers; ok && i < job->stored.nodes; i++) {
        const struct nf_registered *aggregator = nf_registry_at(controller, job->nodes[i]);

        ok = aggregator && !topology->jobs.at[index].barred[job->nodes[i]];
        if (ok)
            NF_PUSH(&topology->arena, candidate.aggregators,
                    (struct nf_assigned_aggregator){aggregator->location.address});
    }
    for (uint32_t arc = 0; arc < arcs; arc++) {
        if (taken[arc] > 0)
            NF_PUSH(&topology->arena, candidate.usage, (struct nf_arc_usage){arc, taken[arc]});
    }
    nf_arena_free(&audit.arena);
    if (!ok)
        return (struct nf_candidate){0};
    candidate.plan.at = nf_need(json_dumps(entry, JSON_COMPACT));
    candidate.plan.count = (uint32_t)strlen(candidate.plan.at) + 1;
    candidate.trees = (uint32_t)json_array_size(json_object_get(entry, "trees"));
    return candidate;
}

static struct nf_candidate evaluate_kept(struct nf_controller *controller, uint32_t index,
                                         const struct nf_admitted *job)
{
    const struct nf_assignment *current = nf_job_assignment(job);

    if (job->displaced || !nf_job_fits_plan(job, current))
        return (struct nf_candidate){0};
    struct nf_candidate kept =
        evaluate(controller, index,
                 json_loadb((const char *)current->plan->data, current->plan->size, 0, NULL));
    struct nf_assignment needed = {kept.aggregators.at, kept.aggregators.count};
    return nf_assignment_lists_same(current, &needed) ? kept : (struct nf_candidate){0};
}

static struct nf_candidate *candidate_of(struct nf_solved_job *job, bool keeps)
{
    return keeps && nf_candidate_exists(&job->kept) ? &job->kept : &job->fresh;
}

/* Sets the rates that the jobs get if all take their fresh trees, or if all that can keep theirs.
 */
static const struct nf_audit *find_rates(const struct nf_topology *topology,
                                         struct nf_solution *solution, bool keeps)
{
    json_t *entries = json_array();
    struct nf_error ignored;

    for (uint32_t i = 0; i < solution->jobs.count; i++) {
        json_t *entry = json_loads(candidate_of(&solution->jobs.at[i], keeps)->plan.at, 0, NULL);

        json_object_del(entry, "rate_bps");
        json_object_del(entry, "bound_bps");
        json_array_append_new(entries, entry);
    }
    const struct nf_audit *audit = nf_check(topology, json_pack("{so}", "jobs", entries), &ignored);
    for (uint32_t i = 0; audit && i < solution->jobs.count; i++) {
        struct nf_solved_job *job = &solution->jobs.at[i];

        (keeps ? &job->kept : &job->fresh)->rate = (uint64_t)audit->jobs[i].rate;
    }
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

void nf_solve(struct nf_controller *controller, void *result)
{
    struct nf_solution *solution = result;
    struct nf_topology *topology = controller->map.topology;
    struct nf_planner_options options = {.seed = 1, .trees = TREES};
    struct nf_error error;

    pose_problem(controller, solution);
    for (uint32_t i = 0; i < topology->jobs.count; i++)
        options.trees =
            topology->jobs.at[i].workers.count > LARGE ? TREES_WHEN_LARGE : options.trees;
    struct nf_planner *planner = nf_planner_create(topology, options, &error);
    const struct nf_audit *audit = planner ? nf_planner_run(planner, *nf_algorithms, &error) : NULL;
    if (!audit) {
        *solution = (struct nf_solution){error};
        return;
    }
    for (uint32_t i = 0; i < solution->jobs.count; i++) {
        struct nf_solved_job *solved = &solution->jobs.at[i];
        const struct nf_admitted *job = nf_jobs_find(controller, solved->id);

        solved->fresh = evaluate(controller, i, audit->jobs[i].stored.entry);
        solved->kept = evaluate_kept(controller, i, job);
        /* The bits of an ordered sum depend on the trees, so such a job stays where it can. */
        solved->fresh = *candidate_of(solved, job->request.ordered);
    }
    const struct nf_audit *fresh = find_rates(topology, solution, false);
    solution->gain = find_gain(topology, fresh, find_rates(topology, solution, true));
}

static void transfer_candidate(struct nf_transfer *transfer, struct nf_candidate *candidate)
{
    NF_TRANSFER_LIST(transfer, candidate->plan);
    NF_TRANSFER_LIST(transfer, candidate->aggregators);
    NF_TRANSFER_LIST(transfer, candidate->usage);
}

/* A string literal has the same address in a forked child, so `why` needs no copy. */
void nf_solution_transfer(struct nf_transfer *transfer, void *result)
{
    struct nf_solution *solution = result;

    NF_TRANSFER_LIST(transfer, solution->jobs);
    for (uint32_t i = 0; i < solution->jobs.count; i++) {
        transfer_candidate(transfer, &solution->jobs.at[i].fresh);
        transfer_candidate(transfer, &solution->jobs.at[i].kept);
    }
}
