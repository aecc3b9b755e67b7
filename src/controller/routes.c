#include "controller/routes.h"

#include "controller/view.h"
#include "daemon/token.h"
#include "util/embed.h"

/* A metric with a sample for each entry of a list in the state. */
struct series {
    const char *name;
    const char *help;
    const char *key;
    const char *within; /* The entry's inner object that has the key, or NULL. */
    bool in_bits;       /* The state counts bits, but Prometheus's unit is the byte. */
};

static const struct series of_jobs[] = {
    {"netfold_job_ranks", "A job's ranks", "ranks"},
    {"netfold_job_weight", "A job's weight", "weight"},
    {"netfold_job_rate_bytes_per_second", "A job's recent throughput", "rate_bps", .in_bits = true},
    {"netfold_job_contributed_bytes_total", "Payload bytes that a job's rank 0 contributed",
     "contributed_bytes", "counters"},
    {"netfold_job_offloaded_bytes_total", "Those of them on a tree with an aggregator",
     "offloaded_bytes", "counters"},
    {"netfold_job_resent_bytes_total", "Payload bytes that a job's rank 0 sent again",
     "resent_bytes", "counters"},
    {"netfold_job_saved_bytes_total",
     "Payload bytes that compression spared a job's rank 0 sending", "saved_bytes", "counters"},
    {"netfold_job_failovers_total", "Times that a job lost an aggregator", "failovers", "counters"},
    {"netfold_job_replans_total", "Times that a job took a new plan", "replans", "counters"},
    {0},
};

static const struct series of_aggregators[] = {
    {"netfold_aggregator_regions", "Jobs that an aggregator has room for", "regions"},
    {"netfold_aggregator_regions_taken", "Those that are assigned or leased", "regions_taken"},
    {0},
};

static const struct series of_tenants[] = {
    {"netfold_tenant_memory_bytes", "A tenant's memory on all aggregators", "memory_bytes"},
    {0},
};

/* `labels` has each label's name, and then the key of its value. */
static void put_series(struct evbuffer *page, const struct series *series, const json_t *list,
                       const char *const *labels)
{
    for (; series->name; series++) {
        nf_metric_introduce(page, series->name, series->help);
        for (size_t i = 0; i < json_array_size(list); i++) {
            const json_t *entry = json_array_get(list, i);
            const char *filled[8] = {0};

            for (size_t j = 0; labels[j]; j += 2) {
                filled[j] = labels[j];
                filled[j + 1] = json_string_value(json_object_get(entry, labels[j + 1]));
            }
            const json_t *holder = series->within ? json_object_get(entry, series->within) : entry;
            double value = json_number_value(json_object_get(holder, series->key));
            nf_metric_sample(page, series->name, filled, series->in_bits ? value / 8 : value);
        }
    }
}

static void put_totals(struct evbuffer *page, const struct nf_controller *controller)
{
    nf_metric(page, "netfold_controller_jobs_admitted_total", "Jobs admitted",
              controller->admitted);
    nf_metric(page, "netfold_controller_refused_total", "Requests turned away",
              controller->refused);
    nf_metric(page, "netfold_controller_plans_total", "Times that the planner ran",
              controller->plans);
    nf_metric(page, "netfold_controller_moves_total", "New assignments for jobs that had one",
              controller->moves);
    nf_metric(page, "netfold_controller_reconfigurations_total",
              "Changes of circuits that were tried", controller->switching.changes);
    nf_metric(page, "netfold_controller_switch_failures_total",
              "Times that the circuit switch failed to answer or to comply",
              controller->switching.failures);
    nf_metrics_of_process(page);
}

static bool write_metrics(struct evbuffer *page, void *controller, const char *tenant)
{
    json_t *state = nf_view_state(controller, tenant, false);
    const json_t *jobs = json_object_get(state, "jobs");
    const json_t *aggregators = json_object_get(state, "aggregators");

    nf_metric(page, "netfold_controller_aggregators", "Aggregators that are registered",
              json_array_size(aggregators));
    nf_metric(page, "netfold_controller_jobs", "Jobs that are running", json_array_size(jobs));
    put_series(page, of_jobs, jobs,
               (const char *[]){"id", "id", "name", "name", "tenant", "tenant", NULL});
    put_series(page, of_tenants, json_object_get(state, "tenants"),
               (const char *[]){"tenant", "name", NULL});
    if (!tenant[0]) {
        put_series(page, of_aggregators, aggregators, (const char *[]){"address", "address", NULL});
        put_totals(page, controller);
    }
    json_decref(state);
    return state != NULL;
}

static int append(const char *bytes, size_t size, void *page)
{
    return evbuffer_add(page, bytes, size);
}

static bool write_state(struct evbuffer *page, void *controller, const char *tenant)
{
    json_t *state = nf_view_state(controller, tenant, !tenant[0]);
    bool ok = json_dump_callback(state, append, page, JSON_COMPACT | JSON_REAL_PRECISION(6)) == 0;

    json_decref(state);
    return ok;
}

static bool write_health(struct evbuffer *page, void *controller, const char *tenant)
{
    (void)tenant;
    (void)controller;
    return evbuffer_add_printf(page, "ok\n") > 0;
}

/* Serves a file of src/controller/page. */
#define EMBED(name, file)                                                                 \
    NF_EMBED(name##_text, NF_PAGE_FOLDER "/" file);                                       \
    static bool write_##name(struct evbuffer *page, void *controller, const char *tenant) \
    {                                                                                     \
        (void)controller;                                                                 \
        (void)tenant;                                                                     \
        return evbuffer_add_printf(page, "%s", name##_text) > 0;                          \
    }

EMBED(html, "index.html")
EMBED(style, "page.css")
EMBED(script, "page.js")

const struct nf_web_route nf_controller_routes[] = {
    {"/", "text/html; charset=utf-8", write_html},
    {"/page.css", "text/css; charset=utf-8", write_style},
    {"/page.js", "text/javascript; charset=utf-8", write_script},
    {"/state.json", "application/json", write_state},
    {"/metrics", NF_WEB_METRICS, write_metrics},
    {"/healthz", NF_WEB_TEXT, write_health, .is_public = true},
    {0},
};

/* A controller without a key has no tenants, and gives its status to anyone who asks. */
bool nf_controller_authorize(void *context, const char *authorization,
                             struct nf_tenant_name *tenant, struct nf_error *error)
{
    const struct nf_controller *controller = context;
    const struct nf_keyring *ring = &controller->config.daemon.ring;
    char key[NF_KEY_NAME_MAX + 1] = "";

    if (ring->keys[0].name[0] && !nf_token_check(ring, authorization, key))
        return nf_fail(error, NETFOLD_ERR_KEY,
                       "give the output of 'netfold token' as the password, or as a bearer token");
    *tenant = nf_key_tenant(key);
    return nf_policy_allows(&controller->policy, key, error);
}
