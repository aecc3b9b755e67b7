#include "controller/view.h"

#include "controller/jobs.h"
#include "controller/regions.h"
#include "controller/registry.h"

static json_t *limit(uint64_t value)
{
    return value == UINT64_MAX ? json_null() : nf_json_count(value);
}

static const char *state_of(const struct nf_admitted *job)
{
    if (!job->assignment)
        return job->request.running ? "returning" : "starting";
    return job->assignment->assign.aggregators_count > 0 ? "offloaded" : "unaided";
}

static json_t *describe_addresses(const struct nf_assignment *assignment)
{
    json_t *list = json_array();

    for (uint32_t i = 0; i < assignment->aggregators_count; i++)
        json_array_append_new(list, nf_json_address(&assignment->aggregators[i].address));
    return list;
}

/* Shows only trees that the checker has accepted, which are those with a usage. */
static json_t *describe_trees(const struct nf_admitted *job)
{
    const struct nf_blob *text = job->usage.count > 0 ? nf_job_assignment(job)->plan : NULL;
    json_t *plan = text ? json_loadb((const char *)text->data, text->size, 0, NULL) : NULL;
    json_t *trees = json_incref(json_object_get(plan, "trees"));

    json_decref(plan);
    return trees ? trees : json_array();
}

static json_t *describe_job(struct nf_job_view *view, const struct nf_admitted *job, bool whole)
{
    const struct nf_assignment *assignment = nf_job_assignment(job);
    json_t *entry = nf_job_view_describe(view, job->record);

    if (job->record->diagnosed_at > 0)
        json_object_set_new(json_object_get(entry, "counters"), "epoch", nf_json_count(job->epoch));
    json_object_update_new(
        entry,
        json_pack("{sf ss so so so so*}", "weight", nf_job_weight(job), "state", state_of(job),
                  "why", assignment->why[0] ? nf_json_text(assignment->why) : json_null(),
                  "aggregators", describe_addresses(assignment), "planned_bps",
                  job->usage.count > 0 ? nf_json_count(job->planned_rate) : json_null(), "trees",
                  whole ? describe_trees(job) : NULL));
    return entry;
}

static json_t *describe_aggregator(const struct nf_registered *aggregator, bool for_tenant)
{
    const struct nf_topology *topology = aggregator->controller->map.topology;
    json_t *entry = json_pack("{ss ss}", "address", nf_registered_name(aggregator).text, "state",
                              aggregator->draining ? "draining" : "serving");

    if (!for_tenant)
        json_object_update_new(
            entry,
            json_pack("{ss? so so so so so so so so sf}", "node",
                      aggregator->node == NF_NONE ? NULL : nf_topo_name(topology, aggregator->node),
                      "regions", nf_json_count(aggregator->regions), "regions_taken",
                      nf_json_count(aggregator->holders.count), "region_bytes",
                      nf_json_count(aggregator->job_memory), "memory_bytes",
                      nf_json_count(aggregator->reserved), "memory_limit_bytes",
                      nf_json_count(aggregator->memory), "folded_bps",
                      nf_json_whole(aggregator->folded.rate), "folded_bytes",
                      nf_json_count(aggregator->folded.bytes), "resent_bytes",
                      nf_json_count(aggregator->resent_bytes), "processor", aggregator->processor));
    return entry;
}

static json_t *describe_folding(const struct nf_history *history)
{
    json_t *list = json_array();

    for (uint32_t i = 0; i < nf_history_count(history); i++) {
        const struct nf_history_point *point = nf_history_at(history, i);

        json_array_append_new(
            list, json_pack("{sf so sf}", "seconds", nf_seconds(point->time), "folded_bps",
                            nf_json_whole(point->values[NF_FOLDED_BY_ALL]), "processor",
                            (double)point->values[NF_BUSIEST_PROCESSOR]));
    }
    return list;
}

static json_t *describe_tenant(const struct nf_controller *controller, const char *name)
{
    struct nf_quota quota = nf_policy_quota(&controller->policy, name);
    struct nf_tenant_usage usage = nf_regions_usage(controller, name);

    return json_pack("{ss so so so so sf}", "name", name, "memory_bytes",
                     nf_json_count(usage.memory), "memory_quota_bytes", limit(quota.memory), "jobs",
                     nf_json_count(usage.jobs.count), "jobs_quota", limit(quota.jobs), "weight",
                     quota.weight);
}

/* Lists the tenants that hold regions, or only the one that asks. */
static json_t *describe_tenants(const struct nf_controller *controller, const char *tenant)
{
    json_t *list = json_array();

    if (tenant[0])
        json_array_append_new(list, describe_tenant(controller, tenant));
    for (uint32_t i = 0; !tenant[0] && i < controller->regions.tenants.count; i++) {
        const char *name = controller->regions.tenants.at[i].name.text;

        if (name[0])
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
                     nf_json_whole(measured ? gauges[0].traffic : gauges[0].own + (double)load),
                     nf_json_whole(measured ? gauges[1].traffic : gauges[1].own + (double)load),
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

static json_t *describe_circuits(const struct nf_controller *controller)
{
    const struct nf_switching *switching = &controller->switching;

    return switching->is_lit_known ? nf_circuits_describe(controller->map.topology, &switching->lit)
                                   : NULL;
}

json_t *nf_view_state(struct nf_controller *controller, struct nf_job_view view, bool whole)
{
    const char *tenant = view.tenant;
    json_t *jobs = json_array();
    json_t *aggregators = json_array();

    nf_regions_count(controller);
    for (const struct nf_admitted *job = controller->jobs; job; job = job->next) {
        if (nf_job_view_shows(&view, job->record))
            json_array_append_new(jobs, describe_job(&view, job, whole));
    }
    for (const struct nf_registered *aggregator = controller->aggregators; aggregator;
         aggregator = aggregator->next)
        json_array_append_new(aggregators, describe_aggregator(aggregator, tenant[0]));
    json_t *ended = nf_job_view_list_ended(&view, &controller->ended);
    return json_pack("{si ss so so so so so so* so* so*}", "version", NF_STATE_VERSION, "daemon",
                     "controller", "uptime_seconds",
                     nf_json_count((view.now - controller->started_at) / NF_SECOND), "aggregators",
                     aggregators, "jobs", jobs, "ended_jobs", ended, "tenants",
                     describe_tenants(controller, tenant), "circuits",
                     tenant[0] ? NULL : describe_circuits(controller), "topology",
                     whole ? describe_topology(&controller->map) : NULL, "history",
                     whole ? describe_folding(&controller->folding) : NULL);
}
