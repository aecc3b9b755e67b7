#include "controller/view.h"

#include "base/clock.h"
#include "controller/jobs.h"
#include "controller/regions.h"

#include <string.h>

#define STATE_VERSION 1

static json_t *whole_number(double number)
{
    return nf_json_count(number < 0x1p63 ? (uint64_t)number : UINT64_MAX);
}

static json_t *limit(uint64_t value)
{
    return value == UINT64_MAX ? json_null() : nf_json_count(value);
}

static const char *state_of(const struct nf_admitted *job)
{
    if (!job->assignment)
        return job->running ? "returning" : "starting";
    return json_array_size(nf_job_aggregators(job)) > 0 ? "offloaded" : "unaided";
}

static json_t *describe_job(const struct nf_admitted *job, bool whole, nf_time now)
{
    const json_t *plan = json_object_get(job->assignment, "plan");
    json_t *entry = json_pack(
        "{ss so ss si si sf ss sO? so so so so so}", "id", job->id, "name", nf_json_text(job->name),
        "tenant", job->tenant.text, "ranks", (int)job->size, "hosts", (int)job->hosts, "weight",
        nf_job_weight(job), "state", state_of(job), "why", json_object_get(job->assignment, "why"),
        "aggregators", job->assignment ? json_incref(nf_job_aggregators(job)) : json_array(),
        "age_seconds", nf_json_count((now - job->admitted_at) / NF_SECOND), "rate_bps",
        whole_number(job->contributed.rate), "planned_bps",
        job->usage ? nf_json_count(job->planned_rate) : json_null(), "counters",
        job->report ? json_incref(job->report) : json_object());

    /* Only trees that the checker has seen have a usage. */
    if (whole)
        json_object_set_new(entry, "trees",
                            job->usage ? json_incref(json_object_get(plan, "trees"))
                                       : json_array());
    return entry;
}

static json_t *describe_aggregator(const struct nf_registered *aggregator, bool for_tenant)
{
    const struct nf_topology *topology = aggregator->controller->map.topology;
    json_t *entry = json_pack("{ss ss}", "address", aggregator->address.text, "state",
                              aggregator->draining ? "draining" : "serving");

    if (!for_tenant)
        json_object_update_new(
            entry,
            json_pack("{ss? so so so so so so}", "node",
                      aggregator->node == NF_NONE ? NULL : nf_topo_name(topology, aggregator->node),
                      "regions", nf_json_count(aggregator->regions), "regions_taken",
                      nf_json_count(json_object_size(aggregator->holders)), "region_bytes",
                      nf_json_count(aggregator->job_memory), "folded_bps",
                      whole_number(aggregator->folded.rate), "folded_bytes",
                      nf_json_count(aggregator->folded.bytes), "resent_bytes",
                      nf_json_count(aggregator->resent_bytes)));
    return entry;
}

static json_t *describe_tenant(const struct nf_controller *controller, const char *name)
{
    struct nf_quota quota = nf_policy_quota(&controller->policy, name);
    const json_t *use = json_object_get(controller->tenants, name);

    return json_pack("{ss so so so so sf}", "name", name, "memory_bytes",
                     nf_json_count(nf_message_count(use, "memory")), "memory_quota_bytes",
                     limit(quota.memory), "jobs",
                     nf_json_count(json_object_size(json_object_get(use, "jobs"))), "jobs_quota",
                     limit(quota.jobs), "weight", quota.weight);
}

/* Those that hold regions, or the one that asks. */
static json_t *describe_tenants(const struct nf_controller *controller, const char *tenant)
{
    json_t *list = json_array();
    const char *name = NULL;
    json_t *use = NULL;

    if (tenant[0])
        json_array_append_new(list, describe_tenant(controller, tenant));
    json_object_foreach (controller->tenants, name, use) {
        if (!tenant[0] && name[0])
            json_array_append_new(list, describe_tenant(controller, name));
    }
    return list;
}

static json_t *describe_link(const struct nf_map *map, uint32_t index)
{
    const struct nf_topo_link *link = &map->topology->links.at[index];
    const struct nf_gauge *gauges = &map->gauges[2 * (size_t)index];
    uint64_t load = nf_map_load(map, index);
    bool measured = gauges[0].sample_count > 0 && gauges[1].sample_count > 0;

    return json_pack("{ss ss so so s[oo] sb si}", "a", nf_topo_name(map->topology, link->ends[0]),
                     "b", nf_topo_name(map->topology, link->ends[1]), "rate_bps",
                     nf_json_count(link->rate), "other_bps", nf_json_count(load), "traffic_bps",
                     whole_number(measured ? gauges[0].traffic : gauges[0].own + (double)load),
                     whole_number(measured ? gauges[1].traffic : gauges[1].own + (double)load),
                     "measured", measured, "circuits", (int)link->circuits);
}

static json_t *describe_topology(const struct nf_map *map)
{
    const struct nf_topology *topology = map->topology;

    if (!topology)
        return json_null();
    json_t *nodes = json_array();
    json_t *links = json_array();
    for (const struct nf_topo_node *node = topology->nodes.at;
         node < topology->nodes.at + topology->nodes.count; node++)
        json_array_append_new(nodes, json_pack("{ss ss si sb}", "name", node->name, "role",
                                               node->is_switch ? "switch" : "host", "tier",
                                               (int)nf_min(node->tier, INT32_MAX), "agg",
                                               node->aggregates));
    for (uint32_t link = 0; link < topology->links.count; link++)
        json_array_append_new(links, describe_link(map, link));
    return json_pack("{so so}", "nodes", nodes, "links", links);
}

json_t *nf_view_state(struct nf_controller *controller, const char *tenant, bool whole)
{
    json_t *jobs = json_array();
    json_t *aggregators = json_array();
    nf_time now = nf_now();

    nf_regions_count(controller);
    for (const struct nf_admitted *job = controller->jobs; job; job = job->next) {
        if (!tenant[0] || strcmp(tenant, job->tenant.text) == 0)
            json_array_append_new(jobs, describe_job(job, whole, now));
    }
    for (const struct nf_registered *aggregator = controller->aggregators; aggregator;
         aggregator = aggregator->next)
        json_array_append_new(aggregators, describe_aggregator(aggregator, tenant[0]));
    return json_pack("{si so so so so sO* so*}", "version", STATE_VERSION, "uptime_seconds",
                     nf_json_count((now - controller->started_at) / NF_SECOND), "aggregators",
                     aggregators, "jobs", jobs, "tenants", describe_tenants(controller, tenant),
                     "circuits", tenant[0] ? NULL : controller->switching.lit, "topology",
                     whole ? describe_topology(&controller->map) : NULL);
}
