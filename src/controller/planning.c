#include "controller/planning.h"

#include "base/clock.h"
#include "controller/jobs.h"
#include "controller/placement.h"
#include "controller/regions.h"
#include "controller/registry.h"
#include "controller/solver.h"
#include "controller/switching.h"
#include "daemon/event_log.h"

#include <errno.h>
#include <string.h>

/* As in InArt, routes change often and the split rarely. New trees over the aggregators that jobs
 * have need a small gain. Taking more aggregators needs a large one, or a while since it last did.
 */
#define GAIN 1.05
#define GAIN_TO_RESPLIT 1.25
#define RESPLIT_INTERVAL (30 * NF_SECOND)
#define INTERVAL NF_SECOND /* Between plans that only the load calls for. */

static bool needs_more(const struct nf_admitted *job, const struct nf_candidate *candidate)
{
    for (uint32_t i = 0; i < candidate->aggregators.count; i++) {
        const struct nf_address *address = &candidate->aggregators.at[i].address;

        if (!nf_registry_find(job->controller, address) ||
            !nf_assignment_has(nf_job_assignment(job), address))
            return true;
    }
    return false;
}

static void note_expectations(struct nf_admitted *job, const struct nf_candidate *candidate)
{
    NF_COPY_LIST(&job->arena, job->usage, candidate->usage);
    job->planned_rate = candidate->rate;
}

/* Fails if another job has taken a region while the plan was being made. */
static bool adopt(struct nf_admitted *job, const struct nf_candidate *candidate, const char *why)
{
    struct nf_allowance allowance = nf_regions_allowance(job);

    for (uint32_t i = 0; i < candidate->aggregators.count; i++) {
        const struct nf_registered *aggregator =
            nf_registry_find(job->controller, &candidate->aggregators.at[i].address);

        if (!aggregator || !nf_regions_grant(&allowance, aggregator))
            return false;
    }
    nf_regions_assign(job, &(struct nf_allocation){candidate->aggregators.at,
                                                   candidate->aggregators.count, candidate->plan.at,
                                                   candidate->trees, why});
    note_expectations(job, candidate);
    job->width = job->settled ? job->width : candidate->aggregators.count;
    job->settled = true;
    job->displaced = false;
    return true;
}

static bool is_worth_moving(struct nf_controller *controller, const struct nf_solution *solution,
                            nf_time now)
{
    double gain = solution->gain;
    bool resplits = false;

    for (uint32_t i = 0; i < solution->jobs.count; i++) {
        const struct nf_solved_job *solved = &solution->jobs.at[i];
        const struct nf_admitted *job = nf_jobs_find(controller, solved->id);

        resplits |= job && nf_candidate_exists(&solved->kept) && needs_more(job, &solved->fresh);
    }
    nf_time allowed_at = controller->planning.resplit_at + RESPLIT_INTERVAL;
    if (resplits && gain >= GAIN && gain < GAIN_TO_RESPLIT && now < allowed_at) {
        controller->planning.again_at = allowed_at;
        return false;
    }
    if (resplits && gain >= GAIN)
        controller->planning.resplit_at = now;
    return gain >= GAIN;
}

/* A job without aggregators takes them when they come, whatever the others would gain. */
static void apply(struct nf_controller *controller, const struct nf_solution *solution, nf_time now)
{
    bool moves = is_worth_moving(controller, solution, now);

    nf_regions_count(controller);
    for (uint32_t i = 0; i < solution->jobs.count; i++) {
        const struct nf_solved_job *solved = &solution->jobs.at[i];
        struct nf_admitted *job = nf_jobs_find(controller, solved->id);

        if (!job || !nf_candidate_exists(&solved->fresh) || !nf_placement_is_planned(job))
            continue;
        bool waited =
            nf_job_assignment(job)->aggregators_count == 0 && needs_more(job, &solved->fresh);
        if (nf_candidate_exists(&solved->kept) && (job->request.ordered || !(moves || waited)))
            note_expectations(job, &solved->kept);
        else if (!adopt(job, &solved->fresh, solved->why))
            controller->planning.due = true;
    }
    nf_log_event(NF_INFO, "planned", "{si sf sb}", "jobs", (int)solution->jobs.count, "gain",
                 solution->gain, "moves", moves);
}

static void give_up(struct nf_controller *controller, const char *why)
{
    controller->planning.broken = true;
    controller->planning.again_at = nf_now() + RESPLIT_INTERVAL;
    nf_log_event(NF_WARNING, "cannot plan", "{so}", "why", nf_json_text(why));
}

static void take_solution(struct nf_controller *controller, const void *result)
{
    const struct nf_solution *solution = result;

    if (!solution || solution->error.status != NETFOLD_OK) {
        give_up(controller,
                solution ? solution->error.message : "the planner died, or ran out of time");
        return;
    }
    controller->planning.broken = false;
    controller->planning.allowed_at = nf_now() + INTERVAL;
    controller->plans++;
    apply(controller, solution, nf_now());
}

void nf_planning_review(struct nf_controller *controller, nf_time now)
{
    static const struct nf_subprocess_kind planner = {
        "netfold-plan", sizeof(struct nf_solution), nf_solve, nf_solution_transfer, take_solution};
    struct nf_planning *planning = &controller->planning;
    bool wanted = false;

    planning->due |= (controller->shifted && now >= planning->allowed_at) ||
                     (planning->again_at > 0 && now >= planning->again_at);
    if (planning->subprocess.child != 0 || !planning->due || !nf_switching_lets_plan(controller))
        return;
    planning->due = controller->shifted = false;
    planning->again_at = 0;
    for (const struct nf_admitted *job = controller->jobs; job; job = job->next)
        wanted |= nf_placement_is_planned(job);
    if (wanted && !nf_subprocess_start(&planning->subprocess, &planner, controller))
        give_up(controller, strerror(errno));
}
