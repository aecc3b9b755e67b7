#include "controller/placement.h"

#include "controller/jobs.h"
#include "controller/regions.h"
#include "controller/registry.h"
#include "controller/switching.h"
#include "proto/congestion.h"

#include <math.h>

/* After its start, aggregators get this long to register before a running job is changed. */
#define GRACE (3 * NF_SECOND)
/* A job waits this long for its plan, and then starts on its own ranks meanwhile. */
#define PLAN_TIMEOUT NF_SECOND
#define IDLE (10 * NF_SECOND) /* After this, a job's weight no longer holds others back. */
#define AGGREGATORS_MAX 8     /* For a job without a plan. */
#define OVERHEAD 1.04         /* The bytes on a link for each byte of payload. */

/* What a tenant holds is known only once the aggregators have registered. */
static bool is_quota_known(const struct nf_admitted *job)
{
    struct nf_quota quota = nf_policy_quota(&job->controller->policy, job->tenant.text);

    return !job->controller->is_new || (quota.jobs == UINT64_MAX && quota.memory == UINT64_MAX);
}

/* Whether anything may be decided for the job yet. */
static bool is_open(const struct nf_admitted *job)
{
    return job->ranks && !job->has_claim && is_quota_known(job);
}

bool nf_placement_is_planned(const struct nf_admitted *job)
{
    return is_open(job) && nf_job_has_workers(job) && !job->stranded && !nf_switching_defers(job);
}

/* A claim counts only if each of its aggregators reports a lease for the job. */
static void check_claim(struct nf_admitted *job)
{
    bool holds = job->claim != NULL;

    job->width = job->claim ? job->claim->assign.aggregators_count : 0;
    for (uint32_t i = 0; holds && i < job->width; i++) {
        const struct nf_registered *aggregator =
            nf_registry_find(job->controller, &job->claim->assign.aggregators[i].address);

        holds = aggregator && nf_registered_has_lease(aggregator, job->request.job, job->key);
    }
    job->settled = holds || (job->request.ordered && job->claim);
    if (holds)
        job->assignment = job->claim;
    else
        nf_message_free(job->claim);
    job->claim = NULL;
    job->has_claim = false;
    job->controller->planning.due = true;
}

/* Returns the emptiest aggregator that the job may have and has not taken yet, or NULL. */
static struct nf_registered *pick(const struct nf_controller *controller,
                                  struct nf_allowance *allowance, const struct nf_assignment *taken)
{
    struct nf_registered *best = NULL;
    double least = INFINITY;

    for (struct nf_registered *aggregator = controller->aggregators; aggregator;
         aggregator = aggregator->next) {
        struct nf_allowance trial = *allowance;
        double fullness = aggregator->holders.count / (double)nf_max(aggregator->regions, 1);

        if (nf_assignment_has(taken, &aggregator->location.address) || fullness >= least)
            continue;
        if (nf_regions_grant(&trial, aggregator)) {
            best = aggregator;
            least = fullness;
        }
        allowance->why = trial.why;
    }
    return best && nf_regions_grant(allowance, best) ? best : NULL;
}

/* The job keeps the aggregators that it has. The bits of ordered sums depend on the trees, so such
 * a job gets no more than it had at first. */
static void place_without_plan(struct nf_admitted *job)
{
    const struct nf_assignment *current = nf_job_assignment(job);
    struct nf_allowance allowance = nf_regions_allowance(job);
    struct nf_assigned_aggregator aggregators[NF_AGGREGATORS_MAX];
    struct nf_assignment taken = {aggregators};

    for (uint32_t i = 0; i < current->aggregators_count; i++) {
        const struct nf_registered *aggregator =
            nf_registry_find(job->controller, &current->aggregators[i].address);

        if (aggregator && !aggregator->draining)
            aggregators[taken.aggregators_count++] = current->aggregators[i];
    }
    uint32_t most = job->request.ordered && job->settled ? job->width : AGGREGATORS_MAX;
    for (const struct nf_registered *more;
         taken.aggregators_count < most && (more = pick(job->controller, &allowance, &taken));)
        aggregators[taken.aggregators_count++].address = more->location.address;
    job->width = job->settled ? job->width : taken.aggregators_count;
    /* A new reason alone is not worth a new plan at the ranks. */
    if (!job->assignment || current->plan || !nf_assignment_lists_same(current, &taken))
        nf_regions_assign(job, &(struct nf_allocation){aggregators, taken.aggregators_count,
                                                       .why = allowance.why});
    job->settled = true;
}

/* A job that is alone takes what it can. */
static void share_weights(struct nf_controller *controller, nf_time now)
{
    uint32_t active = 0;
    double most = 0;

    for (const struct nf_admitted *job = controller->jobs; job; job = job->next) {
        if (now < job->active_at + IDLE) {
            active++;
            most = fmax(most, nf_job_weight(job));
        }
    }
    for (struct nf_admitted *job = controller->jobs; job; job = job->next) {
        uint32_t weight =
            active > 1
                ? (uint32_t)fmin(ceil(NF_WEIGHT_FULL * nf_job_weight(job) / most), NF_WEIGHT_FULL)
                : 0;

        if (weight != job->weight && now < job->active_at + IDLE) {
            job->weight = weight;
            nf_channel_send(job->channel, NF_MESSAGE(WEIGHT, .weight = {weight}));
        }
    }
}

static void model_traffic(struct nf_controller *controller)
{
    struct nf_map *map = &controller->map;

    for (uint32_t arc = 0; map->topology && arc < 2 * map->topology->links.count; arc++)
        map->gauges[arc].own = 0;
    for (const struct nf_admitted *job = controller->jobs; job; job = job->next) {
        for (uint32_t i = 0; i < job->traffic.count; i++)
            map->gauges[job->traffic.at[i].arc].own +=
                OVERHEAD * job->contributed.rate * job->traffic.at[i].factor;
    }
}

void nf_placement_review(struct nf_controller *controller, nf_time now)
{
    bool is_new = now < controller->started_at + GRACE;

    controller->planning.due |= controller->is_new && !is_new;
    controller->is_new = is_new;
    for (struct nf_admitted *job = controller->jobs; job; job = job->next) {
        if (job->has_claim && !is_new)
            check_claim(job);
    }
    nf_regions_count(controller);
    share_weights(controller, now);
    for (struct nf_admitted *job = controller->jobs; job; job = job->next) {
        if (!is_open(job))
            continue;
        if (nf_job_has_workers(job) &&
            (nf_switching_defers(job) || (job->stranded && nf_switching_may_join(job))))
            continue;
        job->displaced &= !job->stranded;
        if (job->stranded && nf_job_has_workers(job))
            nf_regions_assign(job, &(struct nf_allocation){.why = "no circuits join its racks"});
        else if (!nf_job_has_workers(job) || (controller->planning.broken && !job->settled))
            place_without_plan(job);
        else if (!job->assignment && !job->request.running && !job->request.require &&
                 !job->request.ordered && now >= job->admitted_at + PLAN_TIMEOUT &&
                 !nf_switching_is_busy(controller))
            nf_regions_assign(job, &(struct nf_allocation){.why = NF_STILL_PLANNING});
    }
    model_traffic(controller);
}
