#include "controller/placement.h"

#include "controller/jobs.h"
#include "controller/regions.h"
#include "controller/registry.h"
#include "controller/switching.h"
#include "proto/congestion.h"

#include <math.h>
#include <string.h>

/* After its start, aggregators get this long to register before a running job is changed. */
#define GRACE (3 * NF_SECOND)
/* A job waits this long for its plan, and then starts on its own ranks meanwhile. */
#define PLAN_PATIENCE NF_SECOND
#define IDLE (10 * NF_SECOND) /* after which a job's weight holds no other back */
#define AGGREGATORS_MAX 8     /* of a job without a plan */
#define OVERHEAD 1.04         /* bytes on a link for each of payload */

/* What a tenant holds is known only once the aggregators have registered. */
static bool is_quota_known(const struct nf_admitted *job)
{
    struct nf_quota quota = nf_policy_quota(&job->controller->policy, job->tenant.text);

    return !job->controller->is_new || (quota.jobs == UINT64_MAX && quota.memory == UINT64_MAX);
}

/* Whether anything may be decided for the job yet. */
static bool is_open(const struct nf_admitted *job)
{
    return job->ranks && !job->claim && is_quota_known(job);
}

bool nf_placement_is_planned(const struct nf_admitted *job)
{
    return is_open(job) && job->workers && !job->stranded && !nf_switching_defers(job);
}

/* A job's word for what it had counts only where the aggregators bear it out. */
static void check_claim(struct nf_admitted *job)
{
    const json_t *addresses = json_object_get(job->claim, "aggregators");
    bool holds = json_is_array(addresses);

    for (size_t i = 0; holds && i < json_array_size(addresses); i++) {
        const struct nf_registered *aggregator =
            nf_registry_find(job->controller, json_string_value(json_array_get(addresses, i)));

        holds = aggregator && json_is_string(json_object_get(aggregator->leases, job->id)) &&
                strcmp(nf_message_text(aggregator->leases, job->id), job->key) == 0;
    }
    job->assignment = holds ? json_incref(job->claim) : NULL;
    job->settled = holds || (job->ordered && json_is_array(addresses));
    job->width = json_array_size(addresses);
    job->controller->planning.due = true;
    nf_json_put(&job->claim, NULL);
}

/* The one with the most room that the job may have and does not have yet. */
static struct nf_registered *pick(const struct nf_controller *controller,
                                  struct nf_allowance *allowance, const json_t *taken)
{
    struct nf_registered *best = NULL;
    double least = INFINITY;

    for (struct nf_registered *aggregator = controller->aggregators; aggregator;
         aggregator = aggregator->next) {
        struct nf_allowance trial = *allowance;
        double fullness =
            (double)json_object_size(aggregator->holders) / (double)nf_max(aggregator->regions, 1);

        if (json_object_get(taken, aggregator->address.text) || fullness >= least)
            continue;
        if (nf_regions_grant(&trial, aggregator)) {
            best = aggregator;
            least = fullness;
        }
        allowance->why = trial.why;
    }
    return best && nf_regions_grant(allowance, best) ? best : NULL;
}

/* It keeps what it has. The bits of ordered sums depend on the trees, so such a job gets no more
 * than it had at first. */
static void place_without_plan(struct nf_admitted *job)
{
    struct nf_allowance allowance = nf_regions_allowance(job);
    json_t *addresses = json_array();
    json_t *taken = json_object();
    json_t *address = NULL;
    size_t index = 0;

    json_array_foreach (nf_job_aggregators(job), index, address) {
        const struct nf_registered *aggregator =
            nf_registry_find(job->controller, json_string_value(address));

        if (aggregator && !aggregator->draining) {
            json_array_append(addresses, address);
            json_object_set(taken, aggregator->address.text, address);
        }
    }
    size_t most = job->ordered && job->settled ? job->width : AGGREGATORS_MAX;
    for (const struct nf_registered *more;
         json_array_size(addresses) < most && (more = pick(job->controller, &allowance, taken));) {
        json_array_append_new(addresses, json_string(more->address.text));
        json_object_set_new(taken, more->address.text, json_true());
    }
    json_decref(taken);
    job->width = job->settled ? job->width : json_array_size(addresses);
    /* A new reason alone is not worth a new plan at the ranks. */
    if (json_equal(addresses, nf_job_aggregators(job)) && !json_object_get(job->assignment, "plan"))
        json_decref(addresses);
    else
        nf_regions_assign(job, addresses, NULL, allowance.why);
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
            nf_channel_send(job->channel,
                            json_pack("{ss si}", "type", "weight", "weight", (int)weight));
        }
    }
}

static void model_traffic(struct nf_controller *controller)
{
    struct nf_map *map = &controller->map;

    for (uint32_t arc = 0; map->topology && arc < 2 * map->topology->links.count; arc++)
        map->gauges[arc].own = 0;
    for (const struct nf_admitted *job = controller->jobs; job; job = job->next) {
        for (size_t i = 0; i < json_array_size(job->traffic); i += 2)
            map->gauges[json_integer_value(json_array_get(job->traffic, i))].own +=
                OVERHEAD * job->contributed.rate *
                json_number_value(json_array_get(job->traffic, i + 1));
    }
}

void nf_placement_review(struct nf_controller *controller, nf_time now)
{
    bool is_new = now < controller->started_at + GRACE;

    controller->planning.due |= controller->is_new && !is_new;
    controller->is_new = is_new;
    for (struct nf_admitted *job = controller->jobs; job; job = job->next) {
        if (job->claim && !is_new)
            check_claim(job);
    }
    nf_regions_count(controller);
    share_weights(controller, now);
    for (struct nf_admitted *job = controller->jobs; job; job = job->next) {
        if (!is_open(job))
            continue;
        if (job->workers &&
            (nf_switching_defers(job) || (job->stranded && nf_switching_may_join(job))))
            continue;
        job->displaced &= !job->stranded;
        if (job->stranded && job->workers)
            nf_regions_assign(job, json_array(), NULL, "no circuits join its racks");
        else if (!job->workers || (controller->planning.broken && !job->settled))
            place_without_plan(job);
        else if (!job->assignment && !job->running && !job->require && !job->ordered &&
                 now >= job->admitted_at + PLAN_PATIENCE && !nf_switching_is_busy(controller))
            nf_regions_assign(job, json_array(), NULL, "its plan is being made");
    }
    model_traffic(controller);
}
