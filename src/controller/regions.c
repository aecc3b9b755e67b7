#include "controller/regions.h"

#include "base/clock.h"
#include "controller/jobs.h"
#include "controller/registry.h"
#include "daemon/journal.h"

static void hold(struct nf_registered *aggregator, const char *job, const char *key)
{
    json_t *tenants = aggregator->controller->tenants;
    struct nf_tenant_name tenant = nf_key_tenant(key);

    if (json_object_get(aggregator->holders, job))
        return;
    json_object_set_new(aggregator->holders, job, json_true());
    if (!json_object_get(tenants, tenant.text))
        json_object_set_new(tenants, tenant.text, json_pack("{s{}}", "jobs"));
    json_t *use = json_object_get(tenants, tenant.text);
    json_object_set_new(use, "memory",
                        nf_json_count(nf_message_count(use, "memory") + aggregator->job_memory));
    json_object_set_new(json_object_get(use, "jobs"), job, json_true());
}

static void hold_assigned(const struct nf_admitted *job)
{
    const json_t *address = NULL;
    size_t index = 0;

    json_array_foreach (nf_job_aggregators(job), index, address) {
        struct nf_registered *aggregator =
            nf_registry_find(job->controller, json_string_value(address));

        if (aggregator)
            hold(aggregator, job->id, job->key);
    }
}

void nf_regions_count(struct nf_controller *controller)
{
    const char *id = NULL;
    json_t *key = NULL;

    nf_json_put(&controller->tenants, json_object());
    for (struct nf_registered *aggregator = controller->aggregators; aggregator;
         aggregator = aggregator->next) {
        nf_json_put(&aggregator->holders, json_object());
        json_object_foreach (aggregator->leases, id, key)
            hold(aggregator, id, nf_message_text(aggregator->leases, id));
    }
    for (const struct nf_admitted *job = controller->jobs; job; job = job->next)
        hold_assigned(job);
}

struct nf_allowance nf_regions_allowance(const struct nf_admitted *job)
{
    struct nf_quota quota = nf_policy_quota(&job->controller->policy, job->tenant.text);
    const json_t *use = json_object_get(job->controller->tenants, job->tenant.text);
    const json_t *jobs = json_object_get(use, "jobs");
    bool may = json_object_get(jobs, job->id) || json_object_size(jobs) < quota.jobs;

    return (struct nf_allowance){
        job, may ? quota.memory - nf_min(nf_message_count(use, "memory"), quota.memory) : 0,
        "no aggregator is registered"};
}

bool nf_regions_grant(struct nf_allowance *allowance, const struct nf_registered *aggregator)
{
    const struct nf_admitted *job = allowance->job;
    struct nf_address address;
    bool granted = false;

    if (aggregator->draining || !aggregator->leases)
        return false;
    if (json_object_get(aggregator->holders, job->id))
        return true;
    nf_address_parse(aggregator->address.text, &address);
    if (job->hosts == 1 && !job->require && !nf_address_is_loopback(&address))
        allowance->why = "its ranks share one host";
    else if (allowance->memory < aggregator->job_memory)
        allowance->why = "its tenant's quota is used up";
    else if (json_object_size(aggregator->holders) >= aggregator->regions)
        allowance->why = "the aggregators' memory is taken by other jobs";
    else
        granted = true;
    allowance->memory -= granted ? aggregator->job_memory : 0;
    return granted;
}

void nf_regions_assign(struct nf_admitted *job, json_t *addresses, json_t *plan, const char *why)
{
    size_t count = json_array_size(addresses);
    const char *excuse = count == 0 ? why : NULL;
    json_t *assignment =
        json_pack("{ss so sO* sO* ss*}", "type", "assign", "aggregators", addresses, "plan", plan,
                  "nodes", plan ? job->nodes : NULL, "why", excuse);

    if (!assignment || json_equal(assignment, job->assignment)) {
        json_decref(assignment);
        return;
    }
    job->controller->moves += job->assignment != NULL;
    nf_json_put(&job->assignment, assignment);
    if (!plan)
        nf_json_put(&job->usage, NULL);
    job->assigned_at = nf_now();
    hold_assigned(job);
    nf_channel_send(job->channel, json_incref(assignment));
    nf_journal(NF_INFO, "job assigned", "{ss si si ss*}", "id", job->id, "aggregators", (int)count,
               "trees", (int)json_array_size(json_object_get(plan, "trees")), "why", excuse);
}
