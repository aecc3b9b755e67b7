#include "agg/view.h"

static json_t *describe_self(const struct nf_admission *admission, bool for_tenant)
{
    const struct nf_agg_config *config = admission->config;
    const struct nf_load *load = &admission->load;
    json_t *entry = json_pack("{so ss}", "address", nf_json_address(&config->daemon.listen),
                              "state", admission->draining ? "draining" : "serving");

    if (!for_tenant)
        json_object_update_new(
            entry,
            json_pack("{so so so so so so so so sf}", "regions",
                      nf_json_count(config->memory / config->job_memory), "regions_taken",
                      nf_json_count(admission->jobs), "region_bytes",
                      nf_json_count(config->job_memory), "memory_bytes",
                      nf_json_count(nf_admission_reserved(admission)), "memory_limit_bytes",
                      nf_json_count(config->memory), "folded_bps", nf_json_whole(load->folded_rate),
                      "folded_bytes", nf_json_count(load->counters.folded_bytes), "resent_bytes",
                      nf_json_count(load->counters.resent_bytes), "processor", load->processor));
    return entry;
}

/* Only the controller knows whether a tenant's key is revoked. But such a key has lost its leases,
 * so a tenant sees only the jobs that hold a lease under its very key, and none that have ended. */
void nf_agg_send_state(struct nf_admission *admission, struct nf_channel *channel,
                       const struct nf_status *request, nf_time started_at)
{
    const char *key = nf_channel_key(channel);
    struct nf_tenant_name tenant = nf_key_tenant(key);
    bool for_tenant = tenant.text[0] != '\0';
    struct nf_job_view view = nf_job_view_make(tenant.text, request);
    json_t *jobs = nf_admission_list_jobs(admission, &view, for_tenant ? key : NULL);
    json_t *ended = for_tenant ? json_array() : nf_job_view_list_ended(&view, &admission->ended);

    nf_load_refresh(&admission->load, admission->dataplane);
    nf_state_send(channel,
                  json_pack("{si ss so s[o] so so}", "version", NF_STATE_VERSION, "daemon", "agg",
                            "uptime_seconds", nf_json_count((view.now - started_at) / NF_SECOND),
                            "aggregators", describe_self(admission, for_tenant), "jobs", jobs,
                            "ended_jobs", ended));
}
