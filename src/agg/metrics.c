#include "agg/metrics.h"

#include "base/process.h"

#include <event2/buffer.h>
#include <inttypes.h>
#include <time.h>

#define REQUEST_MAX 8192 /* bytes */
#define IDLE_SECONDS 10

static void introduce(struct evbuffer *page, const char *name, const char *type, const char *help)
{
    evbuffer_add_printf(page, "# HELP %s %s.\n# TYPE %s %s\n", name, help, name, type);
}

static void put(struct evbuffer *page, const char *name, const char *type, const char *help,
                uint64_t value)
{
    introduce(page, name, type, help);
    evbuffer_add_printf(page, "%s %" PRIu64 "\n", name, value);
}

static void put_packets(struct evbuffer *page, const struct nf_worker_counts *counts)
{
    put(page, "netfold_packets_accepted_total", "counter", "Datagrams that were acted on",
        counts->verdicts[NF_ACCEPTED]);
    introduce(page, "netfold_packets_dropped_total", "counter", "Datagrams that changed nothing");
    for (unsigned verdict = NF_ACCEPTED + 1; verdict < NF_VERDICT_COUNT; verdict++)
        evbuffer_add_printf(page, "netfold_packets_dropped_total{reason=\"%s\"} %" PRIu64 "\n",
                            nf_verdict_name((enum nf_verdict)verdict), counts->verdicts[verdict]);
    put(page, "netfold_packets_unsent_total", "counter", "Datagrams that the kernel would not send",
        counts->refused);
}

static void put_process(struct evbuffer *page)
{
    struct timespec cpu;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
    introduce(page, "process_cpu_seconds_total", "counter", "User and system time");
    evbuffer_add_printf(page, "process_cpu_seconds_total %lld.%06ld\n", (long long)cpu.tv_sec,
                        cpu.tv_nsec / 1000);
    put(page, "process_resident_memory_bytes", "gauge", "Resident memory",
        nf_process_memory("VmRSS"));
}

/* Returns the sum of all threads' counts. */
static struct nf_worker_counts put_threads(struct evbuffer *page, struct nf_dataplane *dataplane)
{
    struct nf_worker_counts total = {0};

    introduce(page, "netfold_thread_folded_bytes_total", "counter",
              "Bytes that each thread folded");
    for (uint32_t thread = 0; thread < nf_dataplane_threads(dataplane); thread++) {
        struct nf_worker_counts own = nf_dataplane_count(dataplane, thread);

        evbuffer_add_printf(page, "netfold_thread_folded_bytes_total{thread=\"%u\"} %" PRIu64 "\n",
                            thread, own.counters.folded_bytes);
#define X(name, help) total.counters.name += own.counters.name;
        NF_NODE_COUNTERS(X)
#undef X
        for (unsigned verdict = 0; verdict < NF_VERDICT_COUNT; verdict++)
            total.verdicts[verdict] += own.verdicts[verdict];
        total.refused += own.refused;
    }
    return total;
}

static void write_page(struct evbuffer *page, const struct nf_admission *admission)
{
    struct nf_worker_counts counts = put_threads(page, admission->dataplane);

    put(page, "netfold_jobs", "gauge", "Jobs being served", admission->jobs);
    put(page, "netfold_jobs_admitted_total", "counter", "Jobs admitted", admission->admitted);
    put(page, "netfold_jobs_refused_total", "counter", "Jobs turned away", admission->turned_away);
    put(page, "netfold_memory_bytes", "gauge", "Memory reserved for slots", admission->reserved);
#define X(name, help) put(page, "netfold_" #name "_total", "counter", help, counts.counters.name);
    NF_NODE_COUNTERS(X)
#undef X
    put_packets(page, &counts);
    put_process(page);
}

static void answer(struct evhttp_request *request, void *admission)
{
    write_page(evhttp_request_get_output_buffer(request), admission);
    evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type",
                      "text/plain; version=0.0.4; charset=utf-8");
    evhttp_send_reply(request, HTTP_OK, "OK", NULL);
}

struct evhttp *nf_metrics_serve(struct event_base *base, struct nf_address *address,
                                struct nf_admission *admission, struct nf_error *error)
{
    int fd = nf_socket_open(NF_TCP_LISTEN, address, (struct nf_ports){0}, error);

    if (fd < 0)
        return NULL;
    struct evhttp *http = evhttp_new(base);
    if (http && evhttp_set_cb(http, "/metrics", answer, admission) == 0 &&
        evhttp_accept_socket(http, fd) == 0) {
        evhttp_set_allowed_methods(http, EVHTTP_REQ_GET);
        evhttp_set_max_headers_size(http, REQUEST_MAX);
        evhttp_set_max_body_size(http, 0);
        evhttp_set_timeout(http, IDLE_SECONDS);
        return http;
    }
    (void)nf_fail_memory(error);
    if (http)
        evhttp_free(http);
    nf_close(&fd);
    return NULL;
}
