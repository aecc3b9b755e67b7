#include "agg/metrics.h"

#include "session/causes.h"

#include <stdio.h>

static void put_packets(struct evbuffer *page, const struct nf_worker_counts *counts)
{
    nf_metric(page, "netfold_packets_accepted_total", "Datagrams that were acted on",
              counts->verdicts[NF_ACCEPTED]);
    nf_metric_introduce(page, "netfold_packets_dropped_total", "Datagrams that changed nothing");
    for (unsigned verdict = NF_ACCEPTED + 1; verdict < NF_VERDICT_COUNT; verdict++)
        nf_metric_sample(
            page, "netfold_packets_dropped_total",
            (const char *[]){"reason", nf_verdict_name((enum nf_verdict)verdict), NULL},
            (double)counts->verdicts[verdict]);
    nf_metric(page, "netfold_packets_unsent_total", "Datagrams that the kernel would not send",
              counts->refused);
}

static void put_for_thread(struct evbuffer *page, const char *name, uint32_t thread, double value)
{
    char number[16];

    snprintf(number, sizeof number, "%u", thread);
    nf_metric_sample(page, name, (const char *[]){"thread", number, NULL}, value);
}

static void put_threads(struct evbuffer *page, struct nf_dataplane *dataplane)
{
    nf_metric_introduce(page, "netfold_thread_folded_bytes_total", "Bytes that each thread folded");
    for (uint32_t thread = 0; thread < nf_dataplane_threads(dataplane); thread++)
        put_for_thread(page, "netfold_thread_folded_bytes_total", thread,
                       (double)nf_dataplane_count(dataplane, thread).counters.folded_bytes);
    nf_metric_introduce(page, "netfold_thread_cpu_seconds_total", "Time that each thread ran");
    for (uint32_t thread = 0; thread < nf_dataplane_threads(dataplane); thread++)
        put_for_thread(page, "netfold_thread_cpu_seconds_total", thread,
                       nf_seconds(nf_dataplane_cpu_time(dataplane, thread)));
}

static void put_causes(struct evbuffer *page, const struct nf_admission *admission)
{
    nf_metric_introduce(page, "netfold_jobs_by_cause", "Jobs whose verdict has that cause");
    for (netfold_cause cause = 0; cause < NF_CAUSE_COUNT; cause++)
        nf_metric_sample(page, "netfold_jobs_by_cause",
                         (const char *[]){"cause", nf_cause_name(cause), NULL},
                         (double)nf_admission_count_cause(admission, cause));
}

static void put_kernel(struct evbuffer *page, const struct nf_xdp *xdp)
{
    struct nf_xdp_counts counts = nf_xdp_count(xdp);
    const uint64_t *verdicts = counts.verdicts;

    nf_metric(page, "netfold_xdp_packets_total", "Datagrams that the kernel dealt with",
              verdicts[NF_ACCEPTED] + verdicts[NF_DUPLICATE] + verdicts[NF_STALE]);
    nf_metric(page, "netfold_xdp_folded_bytes_total", "Bytes that the kernel folded",
              counts.folded_bytes);
}

/* These are totals and the operator's models. They name no job or tenant, so they are public. */
static bool write_metrics(struct evbuffer *page, void *context,
                          const struct nf_web_request *request)
{
    const struct nf_admission *admission = context;
    struct nf_worker_counts counts = nf_dataplane_total(admission->dataplane);

    (void)request;
    put_threads(page, admission->dataplane);
    nf_metric(page, "netfold_jobs", "Jobs being served", admission->jobs);
    put_causes(page, admission);
    nf_metric(page, "netfold_jobs_admitted_total", "Jobs admitted", admission->admitted);
    nf_metric(page, "netfold_jobs_refused_total", "Jobs turned away", admission->turned_away);
    nf_metric(page, "netfold_memory_bytes", "Memory reserved for slots",
              nf_admission_reserved(admission));
    nf_metric(page, "netfold_draining", "Whether it has had SIGTERM", admission->draining);
#define X(name, help) nf_metric(page, "netfold_" #name "_total", help, counts.counters.name);
    NF_NODE_COUNTERS(X)
#undef X
    put_packets(page, &counts);
    if (admission->xdp)
        put_kernel(page, admission->xdp);
    nf_server_put_metrics(admission->server, page);
    nf_metrics_of_process(page);
    return true;
}

/* Taking the totals shows that every fold thread still answers. */
static bool write_health(struct evbuffer *page, void *context, const struct nf_web_request *request)
{
    const struct nf_admission *admission = context;

    (void)request;
    nf_dataplane_total(admission->dataplane);
    evbuffer_add_printf(page, admission->draining ? "draining\n" : "ok\n");
    return !admission->draining;
}

const struct nf_web_route nf_agg_routes[] = {
    {"/metrics", NF_WEB_METRICS, write_metrics, .is_public = true},
    {"/healthz", NF_WEB_TEXT, write_health, .is_public = true},
    {0},
};
