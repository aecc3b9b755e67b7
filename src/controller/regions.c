#include "controller/regions.h"

#include "base/clock.h"
#include "controller/jobs.h"
#include "controller/registry.h"
#include "daemon/event_log.h"

#include <stdio.h>
#include <string.h>

/* Returns the index of the first id that is not below `job`. */
static uint32_t search_set(const nf_job_set *set, uint64_t job)
{
    uint32_t low = 0;

    for (uint32_t high = set->count; low < high;) {
        uint32_t middle = (low + high) / 2;

        if (set->at[middle] < job)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool is_in_set(const nf_job_set *set, uint64_t job)
{
    uint32_t index = search_set(set, job);

    return index < set->count && set->at[index] == job;
}

/* Returns whether the job is new to the set. */
static bool add_to_set(struct nf_arena *arena, nf_job_set *set, uint64_t job)
{
    if (is_in_set(set, job))
        return false;
    uint32_t index = search_set(set, job);
    NF_PUSH(arena, *set, job);
    memmove(set->at + index + 1, set->at + index, (set->count - 1 - index) * sizeof job);
    set->at[index] = job;
    return true;
}

/* Returns its index, or the number of tenants if it holds nothing. */
static uint32_t find_tenant(const struct nf_regions *regions, const char *tenant)
{
    uint32_t index = 0;

    while (index < regions->tenants.count &&
           strcmp(regions->tenants.at[index].name.text, tenant) != 0)
        index++;
    return index;
}

struct nf_tenant_usage nf_regions_usage(const struct nf_controller *controller, const char *tenant)
{
    const struct nf_regions *regions = &controller->regions;
    uint32_t index = find_tenant(regions, tenant);

    return index < regions->tenants.count ? regions->tenants.at[index]
                                          : (struct nf_tenant_usage){0};
}

static void hold(struct nf_registered *aggregator, uint64_t job, const char *key)
{
    struct nf_regions *regions = &aggregator->controller->regions;
    struct nf_tenant_name tenant = nf_key_tenant(key);

    if (!add_to_set(&regions->arena, &aggregator->holders, job))
        return;
    uint32_t index = find_tenant(regions, tenant.text);
    if (index == regions->tenants.count)
        NF_PUSH(&regions->arena, regions->tenants, (struct nf_tenant_usage){tenant});
    regions->tenants.at[index].memory += aggregator->job_memory;
    add_to_set(&regions->arena, &regions->tenants.at[index].jobs, job);
}

static void hold_assigned(const struct nf_admitted *job)
{
    const struct nf_assignment *assignment = nf_job_assignment(job);

    for (uint32_t i = 0; i < assignment->aggregators_count; i++) {
        struct nf_registered *aggregator =
            nf_registry_find(job->controller, &assignment->aggregators[i].address);

        if (aggregator)
            hold(aggregator, job->request.job, job->key);
    }
}

void nf_regions_count(struct nf_controller *controller)
{
    nf_arena_free(&controller->regions.arena);
    controller->regions = (struct nf_regions){0};
    for (struct nf_registered *aggregator = controller->aggregators; aggregator;
         aggregator = aggregator->next) {
        const struct nf_lease_report *leases = nf_registered_leases(aggregator);

        aggregator->holders = (nf_job_set){0};
        for (uint32_t i = 0; i < leases->holders_count; i++)
            hold(aggregator, leases->holders[i].job, leases->holders[i].key);
    }
    for (const struct nf_admitted *job = controller->jobs; job; job = job->next)
        hold_assigned(job);
}

struct nf_allowance nf_regions_allowance(const struct nf_admitted *job)
{
    struct nf_quota quota = nf_policy_quota(&job->controller->policy, job->tenant.text);
    struct nf_tenant_usage usage = nf_regions_usage(job->controller, job->tenant.text);
    bool may = is_in_set(&usage.jobs, job->request.job) || usage.jobs.count < quota.jobs;

    return (struct nf_allowance){job, may ? quota.memory - nf_min(usage.memory, quota.memory) : 0,
                                 "no aggregator is registered"};
}

bool nf_regions_grant(struct nf_allowance *allowance, const struct nf_registered *aggregator)
{
    const struct nf_admitted *job = allowance->job;
    bool granted = false;

    if (aggregator->draining || !aggregator->leases)
        return false;
    if (is_in_set(&aggregator->holders, job->request.job))
        return true;
    if (job->request.hosts == 1 && !job->request.require &&
        !nf_address_is_loopback(&aggregator->location.address))
        allowance->why = "its ranks share one host";
    else if (allowance->memory < aggregator->job_memory)
        allowance->why = "its tenant's quota is used up";
    else if (aggregator->holders.count >= aggregator->regions)
        allowance->why = "the aggregators' memory is taken by other jobs";
    else
        granted = true;
    allowance->memory -= granted ? aggregator->job_memory : 0;
    return granted;
}

static struct nf_message *make_assignment(const struct nf_admitted *job,
                                          const struct nf_allocation *allocation)
{
    struct nf_assignment assignment = {allocation->aggregators, allocation->aggregators_count};

    if (allocation->plan) {
        assignment.plan = nf_need(nf_blob_create(allocation->plan, strlen(allocation->plan)));
        assignment.nodes = job->nodes.at;
        assignment.nodes_count = job->nodes.count;
    }
    if (allocation->aggregators_count == 0 && allocation->why)
        snprintf(assignment.why, sizeof assignment.why, "%s", allocation->why);
    struct nf_message *message = nf_need(nf_message_copy(NF_MESSAGE(ASSIGN, .assign = assignment)));
    nf_blob_release(assignment.plan);
    return message;
}

void nf_regions_assign(struct nf_admitted *job, const struct nf_allocation *allocation)
{
    struct nf_message *message = make_assignment(job, allocation);

    if (nf_message_equal(message, job->assignment)) {
        nf_message_free(message);
        return;
    }
    job->controller->moves += job->assignment != NULL;
    nf_message_free(job->assignment);
    job->assignment = message;
    if (!allocation->plan)
        job->usage.count = 0;
    job->assigned_at = nf_now();
    hold_assigned(job);
    nf_channel_send(job->channel, message);
    nf_log_event(NF_INFO, "job assigned", "{ss si si ss*}", "id", job->record->id, "aggregators",
                 (int)allocation->aggregators_count, "trees", (int)allocation->trees, "why",
                 message->assign.why[0] ? message->assign.why : NULL);
}
