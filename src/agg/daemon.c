#include "agg/daemon.h"

#include "agg/metrics.h"
#include "base/clock.h"
#include "base/log.h"
#include "net/meeting.h"

#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>

#define PORT_TRIES 16 /* a port that is free for TCP may be taken for UDP */
#define LOG_INTERVAL NF_SECOND
#define MMAP_THRESHOLD (64 * 1024)

enum {
    ON_CONTROL,
    ON_TIMER,
    ON_SIGINT,
    ON_SIGTERM,
    EVENT_COUNT
};

struct nf_agg {
    struct nf_handler reception; /* owns each channel until its first message */
    struct nf_hub *hub;
    struct nf_meeting meeting;
    struct nf_admission admission;
    struct nf_catalog plugins;
    struct event_base *base;
    struct event *events[EVENT_COUNT];
    struct evhttp *http;
    nf_time logged_at;
};

static void welcome(struct nf_handler *handler, struct nf_channel *channel, json_t *message)
{
    struct nf_agg *agg = NF_CONTAINER(handler, struct nf_agg, reception);

    if (nf_message_is(message, "open"))
        nf_admission_open(&agg->admission, channel, message);
    else
        nf_meeting_admit(&agg->meeting, channel, message);
}

static void note_refusal(struct nf_handler *handler, struct nf_channel *channel,
                         const struct nf_error *why)
{
    struct nf_agg *agg = NF_CONTAINER(handler, struct nf_agg, reception);

    nf_meeting_note_refusal(&agg->meeting, channel, why);
    if (agg->meeting.refused_at > agg->logged_at + LOG_INTERVAL) {
        agg->logged_at = agg->meeting.refused_at;
        nf_log("%s", agg->meeting.refusal.message);
    }
}

static void run_control(evutil_socket_t fd, short what, void *argument)
{
    struct nf_agg *agg = argument;

    (void)fd;
    (void)what;
    nf_hub_run(agg->hub);
    nf_time deadline = nf_min(nf_meeting_tick(&agg->meeting), nf_admission_tick(&agg->admission));
    int wait = nf_poll_timeout(nf_min(deadline, nf_hub_deadline(agg->hub)));
    if (wait < 0)
        event_del(agg->events[ON_TIMER]);
    else
        event_add(agg->events[ON_TIMER], &(struct timeval){wait / 1000, wait % 1000 * 1000L});
}

static void stop(evutil_socket_t signal, short what, void *base)
{
    (void)signal;
    (void)what;
    event_base_loopbreak(base);
}

static bool make_events(struct nf_agg *agg)
{
    agg->base = event_base_new();
    if (!agg->base)
        return false;
    agg->events[ON_CONTROL] =
        event_new(agg->base, nf_hub_fd(agg->hub), EV_READ | EV_PERSIST, run_control, agg);
    agg->events[ON_TIMER] = evtimer_new(agg->base, run_control, agg);
    agg->events[ON_SIGINT] = evsignal_new(agg->base, SIGINT, stop, agg->base);
    agg->events[ON_SIGTERM] = evsignal_new(agg->base, SIGTERM, stop, agg->base);
    for (int i = 0; i < EVENT_COUNT; i++) {
        if (!agg->events[i] || (i != ON_TIMER && event_add(agg->events[i], NULL) != 0))
            return false;
    }
    return true;
}

/* TCP goes first: it fails if another aggregator has the port, which a shared UDP
 * port would not. */
static bool listen_on(struct nf_agg *agg, struct nf_agg_config *config, struct nf_error *error)
{
    for (int tries = config->listen.port ? 1 : PORT_TRIES; tries > 0; tries--) {
        struct nf_address address = config->listen;
        struct nf_listener *listener = nf_hub_listen(agg->hub, &address, error);

        if (!listener)
            return false;
        agg->admission.dataplane =
            nf_dataplane_start(address, config->udp, (uint32_t)config->threads, error);
        if (agg->admission.dataplane) {
            nf_listener_serve(listener, &config->key, &agg->reception);
            config->listen = address;
            return true;
        }
        nf_listener_close(listener);
    }
    return false;
}

static void prepare_process(void)
{
    struct rlimit files;

    /* Every rank of a gathering job holds a connection. */
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    /* A fixed threshold makes a job's slots go back to the system when it ends. */
    mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD);
    signal(SIGPIPE, SIG_IGN);
}

static bool set_up(struct nf_agg *agg, struct nf_agg_config *config, struct nf_error *error)
{
    agg->reception = (struct nf_handler){welcome, note_refusal};
    agg->admission.memory = config->memory;
    agg->admission.job_memory = config->job_memory;
    agg->admission.plugins = &agg->plugins;
    if (config->plugins && !nf_catalog_load(&agg->plugins, config->plugins, error))
        return nf_fail(error, error->status, "--plugins: %s", error->message);
    agg->hub = nf_hub_create((struct nf_ports){0}, error);
    if (!agg->hub || !listen_on(agg, config, error))
        return false;
    if (!make_events(agg))
        return nf_fail_memory(error);
    if (config->has_http)
        agg->http = nf_metrics_serve(agg->base, &config->http, &agg->admission, error);
    return agg->http || !config->has_http;
}

struct nf_agg *nf_agg_create(struct nf_agg_config *config, struct nf_error *error)
{
    struct nf_agg *agg = calloc(1, sizeof *agg);

    prepare_process();
    if (agg ? set_up(agg, config, error) : nf_fail_memory(error))
        return agg;
    nf_agg_destroy(agg);
    return NULL;
}

void nf_agg_run(struct nf_agg *agg)
{
    event_base_dispatch(agg->base);
}

void nf_agg_destroy(struct nf_agg *agg)
{
    if (!agg)
        return;
    if (agg->http)
        evhttp_free(agg->http);
    for (int i = 0; i < EVENT_COUNT; i++) {
        if (agg->events[i])
            event_free(agg->events[i]);
    }
    if (agg->base)
        event_base_free(agg->base);
    nf_meeting_clear(&agg->meeting);
    nf_admission_clear(&agg->admission);
    nf_dataplane_stop(agg->admission.dataplane);
    nf_hub_destroy(agg->hub);
    free(agg);
}
