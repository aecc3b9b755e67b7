#include "daemon/daemon.h"

#include "base/clock.h"
#include "daemon/journal.h"

#include <malloc.h>
#include <signal.h>
#include <sys/resource.h>

#define LOG_INTERVAL NF_SECOND
#define MMAP_THRESHOLD (64 * 1024)

enum {
    ON_TIMER,
    ON_CONTROL,
    ON_SIGNALS
};

static void welcome(struct nf_handler *handler, struct nf_channel *channel, json_t *message)
{
    struct nf_daemon *daemon = NF_CONTAINER(handler, struct nf_daemon, reception);

    daemon->welcome(daemon, channel, message);
}

static void note_refusal(struct nf_handler *handler, struct nf_channel *channel,
                         const struct nf_error *why)
{
    struct nf_daemon *daemon = NF_CONTAINER(handler, struct nf_daemon, reception);

    nf_meeting_note_refusal(&daemon->meeting, channel, why);
    if (daemon->meeting.refused_at > daemon->logged_at + LOG_INTERVAL) {
        daemon->logged_at = daemon->meeting.refused_at;
        nf_journal(NF_WARNING, "peer refused", "{so}", "why",
                   nf_json_text(daemon->meeting.refusal.message));
    }
}

bool nf_daemon_answer_beat(struct nf_channel *channel, const json_t *message)
{
    bool beat = nf_message_is(message, "beat");

    if (beat)
        nf_channel_send(channel, json_pack("{ss}", "type", "beat"));
    return beat;
}

void nf_daemon_turn(struct nf_daemon *daemon)
{
    nf_hub_run(daemon->hub);
    nf_time deadline = nf_min(nf_meeting_tick(&daemon->meeting), daemon->tick(daemon));
    int wait = nf_poll_timeout(nf_min(deadline, nf_hub_deadline(daemon->hub)));

    if (wait < 0)
        event_del(daemon->events[ON_TIMER]);
    else
        event_add(daemon->events[ON_TIMER], &(struct timeval){wait / 1000, wait % 1000 * 1000L});
}

static void take_event(evutil_socket_t source, short what, void *argument)
{
    struct nf_daemon *daemon = argument;

    if (what & EV_SIGNAL)
        daemon->signalled(daemon, source);
    nf_daemon_turn(daemon);
}

static bool make_events(struct nf_daemon *daemon)
{
    static const int signals[NF_DAEMON_EVENTS - ON_SIGNALS] = {SIGINT, SIGTERM, SIGHUP};

    daemon->base = event_base_new();
    if (!daemon->base)
        return false;
    daemon->events[ON_TIMER] = evtimer_new(daemon->base, take_event, daemon);
    daemon->events[ON_CONTROL] =
        event_new(daemon->base, nf_hub_fd(daemon->hub), EV_READ | EV_PERSIST, take_event, daemon);
    for (size_t i = 0; i < NF_LENGTH(signals); i++)
        daemon->events[ON_SIGNALS + i] = evsignal_new(daemon->base, signals[i], take_event, daemon);
    for (int i = 0; i < NF_DAEMON_EVENTS; i++) {
        if (!daemon->events[i] ||
            event_add(daemon->events[i], i == ON_TIMER ? &(struct timeval){0} : NULL) != 0)
            return false;
    }
    return true;
}

static void prepare_process(void)
{
    struct rlimit files;

    /* Every rank of a gathering job holds a connection. */
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    /* A fixed threshold makes a job's memory go back to the system when it ends. */
    mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD);
    signal(SIGPIPE, SIG_IGN);
}

bool nf_daemon_open(struct nf_daemon *daemon, struct nf_daemon_config *config,
                    struct nf_error *error)
{
    prepare_process();
    daemon->reception = (struct nf_handler){welcome, note_refusal};
    daemon->hub = nf_hub_create((struct nf_ports){0}, error);
    return daemon->hub && (make_events(daemon) || nf_fail_memory(error)) &&
           (!config->has_http || nf_web_start(&daemon->web, daemon->base, &config->http, error));
}

void nf_daemon_run(struct nf_daemon *daemon)
{
    event_base_dispatch(daemon->base);
}

void nf_daemon_stop(struct nf_daemon *daemon)
{
    event_base_loopbreak(daemon->base);
}

void nf_daemon_close(struct nf_daemon *daemon)
{
    nf_web_stop(&daemon->web);
    for (int i = 0; i < NF_DAEMON_EVENTS; i++) {
        if (daemon->events[i])
            event_free(daemon->events[i]);
    }
    if (daemon->base)
        event_base_free(daemon->base);
    nf_meeting_clear(&daemon->meeting);
    nf_hub_destroy(daemon->hub);
}
