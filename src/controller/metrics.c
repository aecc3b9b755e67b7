#include "controller/metrics.h"

#include "controller/view.h"
#include "session/causes.h"

#include <stdio.h>
#include <string.h>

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
    {"netfold_job_contributed_bytes_total", "Payload bytes that a job's ranks contributed",
     "contributed_bytes", "counters"},
    {"netfold_job_offloaded_bytes_total", "Those of them on a tree with an aggregator",
     "offloaded_bytes", "counters"},
    {"netfold_job_resent_bytes_total", "Payload bytes that a job's ranks sent again",
     "resent_bytes", "counters"},
    {"netfold_job_saved_bytes_total", "Payload bytes that compression spared a job's ranks sending",
     "saved_bytes", "counters"},
    {"netfold_job_failovers_total", "Times that a job lost an aggregator", "failovers", "counters"},
    {"netfold_job_replans_total", "Times that a job took a new plan", "replans", "counters"},
    {0},
};

static const struct series of_causes[] = {
    {"netfold_job_verdict", "Whether a job's verdict has that cause", "cause", "verdict"},
    {0},
};

static const struct series of_culprits[] = {
    {"netfold_job_blamed_rank", "The rank that a job's verdict blames, or -1", "rank", "verdict"},
    {0},
};

static const struct series of_ranks[] = {
    {"netfold_rank_late_seconds", "How long after the median rank a rank begins a call",
     "late_seconds"},
    {"netfold_rank_rate_bytes_per_second", "What a rank sends while operations run", "rate_bps",
     .in_bits = true},
    {"netfold_rank_uplink_loss_ratio", "The share of a rank's data that is lost", "uplink_loss"},
    {"netfold_rank_downlink_loss_ratio", "The share of a rank's results that is lost",
     "downlink_loss"},
    {"netfold_rank_rtt_seconds", "A rank's round trip, with the queues", "rtt_seconds"},
    {0},
};

static const struct series of_aggregators[] = {
    {"netfold_aggregator_regions", "Jobs that an aggregator has room for", "regions"},
    {"netfold_aggregator_regions_taken", "Those that are assigned or leased", "regions_taken"},
    {"netfold_aggregator_processor_ratio", "The share of the time that its busiest thread runs",
     "processor"},
    {0},
};

static const struct series of_tenants[] = {
    {"netfold_tenant_memory_bytes", "A tenant's memory on all aggregators", "memory_bytes"},
    {0},
};

static const char *text_of(const json_t *entry, const char *key)
{
    return json_string_value(json_object_get(entry, key));
}

#define LABELS_OF(job) \
    "id", text_of(job, "id"), "name", text_of(job, "name"), "tenant", text_of(job, "tenant")

static void put_sample(struct evbuffer *page, const struct series *series, const json_t *entry,
                       const char *const *labels)
{
    const json_t *holder = series->within ? json_object_get(entry, series->within) : entry;
    double value = json_number_value(json_object_get(holder, series->key));

    nf_metric_sample(page, series->name, labels, series->in_bits ? value / 8 : value);
}

/* Each of these writes the samples that one entry of a list has in a series. */
typedef void put_entry(struct evbuffer *page, const struct series *series, const json_t *entry);

static void put_job(struct evbuffer *page, const struct series *series, const json_t *job)
{
    put_sample(page, series, job, (const char *[]){LABELS_OF(job), NULL});
}

/* Every cause has a sample, so that a change of verdict makes no new series. */
static void put_causes(struct evbuffer *page, const struct series *series, const json_t *job)
{
    const char *given = text_of(json_object_get(job, series->within), series->key);

    for (netfold_cause cause = 0; cause < NF_CAUSE_COUNT; cause++) {
        const char *name = nf_cause_name(cause);

        nf_metric_sample(page, series->name, (const char *[]){LABELS_OF(job), "cause", name, NULL},
                         given ? strcmp(given, name) == 0 : cause == NETFOLD_CAUSE_IDLE);
    }
}

static void put_culprit(struct evbuffer *page, const struct series *series, const json_t *job)
{
    const json_t *rank = json_object_get(json_object_get(job, series->within), series->key);

    nf_metric_sample(page, series->name, (const char *[]){LABELS_OF(job), NULL},
                     json_is_integer(rank) ? json_number_value(rank) : -1);
}

static void put_ranks(struct evbuffer *page, const struct series *series, const json_t *job)
{
    const json_t *rank = NULL;
    size_t index = 0;
    char number[24];

    json_array_foreach (json_object_get(job, "rank_summaries"), index, rank) {
        snprintf(number, sizeof number, "%d",
                 (int)json_integer_value(json_object_get(rank, "rank")));
        put_sample(
            page, series, rank,
            (const char *[]){LABELS_OF(job), "rank", number, "host", text_of(rank, "host"), NULL});
    }
}

static void put_aggregator(struct evbuffer *page, const struct series *series, const json_t *entry)
{
    put_sample(page, series, entry, (const char *[]){"address", text_of(entry, "address"), NULL});
}

static void put_tenant(struct evbuffer *page, const struct series *series, const json_t *entry)
{
    put_sample(page, series, entry, (const char *[]){"tenant", text_of(entry, "name"), NULL});
}

static void put_series(struct evbuffer *page, const struct series *series, const json_t *list,
                       put_entry *put)
{
    for (; series->name; series++) {
        nf_metric_introduce(page, series->name, series->help);
        for (size_t i = 0; i < json_array_size(list); i++)
            put(page, series, json_array_get(list, i));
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

bool nf_controller_write_metrics(struct evbuffer *page, void *controller,
                                 const struct nf_web_request *request)
{
    static const struct nf_status brief;
    json_t *state = nf_view_state(controller, nf_job_view_make(request->tenant, &brief), false);
    const json_t *jobs = json_object_get(state, "jobs");
    const json_t *aggregators = json_object_get(state, "aggregators");

    nf_metric(page, "netfold_controller_aggregators", "Aggregators that are registered",
              json_array_size(aggregators));
    nf_metric(page, "netfold_controller_jobs", "Jobs that are running", json_array_size(jobs));
    put_series(page, of_jobs, jobs, put_job);
    put_series(page, of_causes, jobs, put_causes);
    put_series(page, of_culprits, jobs, put_culprit);
    put_series(page, of_ranks, jobs, put_ranks);
    put_series(page, of_tenants, json_object_get(state, "tenants"), put_tenant);
    if (!request->tenant[0]) {
        put_series(page, of_aggregators, aggregators, put_aggregator);
        put_totals(page, controller);
    }
    json_decref(state);
    return state != NULL;
}
