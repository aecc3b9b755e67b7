#include "controller/planning.h"

#include "base/clock.h"
#include "controller/jobs.h"
#include "controller/placement.h"
#include "controller/regions.h"
#include "controller/registry.h"
#include "controller/solver.h"
#include "controller/switching.h"
#include "daemon/journal.h"

#include <errno.h>
#include <string.h>

/* As in InArt, routes change often and the split rarely. New trees over the aggregators that jobs
 * have need a small gain. Taking more aggregators needs a large one, or a while since it last did.
 */
#define GAIN 1.05
#define GAIN_TO_RESPLIT 1.25
#define RESPLIT_INTERVAL (30 * NF_SECOND)
#define INTERVAL NF_SECOND /* between plans that only the load calls for */

static bool needs_more(const struct nf_admitted *job, const json_t *choice)
{
    const json_t *addresses = json_object_get(choice, "aggregators");

    for (size_t i = 0; i < json_array_size(addresses); i++) {
        const struct nf_registered *aggregator =
            nf_registry_find(job->controller, json_string_value(json_array_get(addresses, i)));

        if (!aggregator || !nf_job_has(job, aggregator))
            return true;
    }
    return false;
}

static void note_expectations(struct nf_admitted *job, const json_t *choice)
{
    nf_json_put(&job->usage, json_incref(json_object_get(choice, "usage")));
    job->planned_rate = nf_message_count(choice, "rate_bps");
}

/* Another job may have taken a region while the plan was being made. */
static bool adopt(struct nf_admitted *job, const json_t *choice, const char *why)
{
    struct nf_allowance allowance = nf_regions_allowance(job);
    json_t *addresses = json_object_get(choice, "aggregators");

    for (size_t i = 0; i < json_array_size(addresses); i++) {
        const struct nf_registered *aggregator =
            nf_registry_find(job->controller, json_string_value(json_array_get(addresses, i)));

        if (!aggregator || !nf_regions_grant(&allowance, aggregator))
            return false;
    }
    nf_regions_assign(job, json_incref(addresses), json_object_get(choice, "plan"), why);
    note_expectations(job, choice);
    job->width = job->settled ? job->width : json_array_size(addresses);
    job->settled = true;
    job->displaced = false;
    return true;
}

static bool is_worth_moving(struct nf_controller *controller, const json_t *result, nf_time now)
{
    double gain = json_number_value(json_object_get(result, "gain"));
    bool resplits = false;

    for (const struct nf_admitted *job = controller->jobs; job; job = job->next) {
        const json_t *answer = json_object_get(json_object_get(result, "jobs"), job->id);

        resplits |=
            json_object_get(answer, "kept") && needs_more(job, json_object_get(answer, "fresh"));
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
static void apply(struct nf_controller *controller, const json_t *result, nf_time now)
{
    bool moves = is_worth_moving(controller, result, now);

    nf_regions_count(controller);
    for (struct nf_admitted *job = controller->jobs; job; job = job->next) {
        const json_t *answer = json_object_get(json_object_get(result, "jobs"), job->id);
        const json_t *fresh = json_object_get(answer, "fresh");
        const json_t *kept = json_object_get(answer, "kept");
        bool waited = json_array_size(nf_job_aggregators(job)) == 0 && needs_more(job, fresh);

        if (!fresh || !nf_placement_is_planned(job))
            continue;
        if (kept && (job->ordered || !(moves || waited)))
            note_expectations(job, kept);
        else if (!adopt(job, fresh, json_string_value(json_object_get(answer, "why"))))
            controller->planning.due = true;
    }
    nf_journal(NF_INFO, "planned", "{si sO sb}", "jobs",
               (int)json_object_size(json_object_get(result, "jobs")), "gain",
               json_object_get(result, "gain"), "moves", moves);
}

static void give_up(struct nf_controller *controller, const char *why)
{
    controller->planning.broken = true;
    controller->planning.again_at = nf_now() + RESPLIT_INTERVAL;
    nf_journal(NF_WARNING, "cannot plan", "{so}", "why", nf_json_text(why));
}

static void take_plans(struct nf_controller *controller, const json_t *result)
{
    struct nf_error error = {.message = "the planner died, or ran out of time"};

    if (!result || nf_message_to_error(result, &error)) {
        give_up(controller, error.message);
        return;
    }
    controller->planning.broken = false;
    controller->planning.allowed_at = nf_now() + INTERVAL;
    controller->plans++;
    apply(controller, result, nf_now());
}

void nf_planning_review(struct nf_controller *controller, nf_time now)
{
    struct nf_planning *planning = &controller->planning;
    bool wanted = false;

    planning->due |= (controller->shifted && now >= planning->allowed_at) ||
                     (planning->again_at > 0 && now >= planning->again_at);
    if (planning->errand.child != 0 || !planning->due || !nf_switching_lets_plan(controller))
        return;
    planning->due = controller->shifted = false;
    planning->again_at = 0;
    for (const struct nf_admitted *job = controller->jobs; job; job = job->next)
        wanted |= nf_placement_is_planned(job);
    planning->errand = (struct nf_errand){"netfold-plan", nf_solve, take_plans};
    if (wanted && !nf_errand_start(&planning->errand, controller))
        give_up(controller, strerror(errno));
}
