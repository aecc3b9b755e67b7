#include "daemon/daemon.h"

#include "base/clock.h"
#include "daemon/event_log.h"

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

_Static_assert(NF_KEY_NAME_SIZE == NF_KEY_NAME_MAX + 1, "a message holds any key's name");

static void accept_channel(struct nf_acceptor *acceptor, struct nf_channel *channel,
                           const struct nf_message *message)
{
    struct nf_daemon *daemon = NF_CONTAINER(acceptor, struct nf_daemon, acceptor);

    daemon->accept(daemon, channel, message);
}

static void note_failure(struct nf_acceptor *acceptor, const struct nf_address *peer,
                         const struct nf_error *why)
{
    struct nf_daemon *daemon = NF_CONTAINER(acceptor, struct nf_daemon, acceptor);
    struct nf_rendezvous_server *server = &daemon->rendezvous.server;
    nf_time now = nf_now();

    if (peer)
        nf_rendezvous_server_note_refusal(server, peer, why, now);
    /* The server ignores a peer that only connected and left, such as a health check. */
    if ((peer && server->refused_at != now) || now <= daemon->logged_at + LOG_INTERVAL)
        return;
    daemon->logged_at = now;
    nf_log_event(NF_WARNING, "peer refused", "{so}", "why",
                 nf_json_text(peer ? server->refusal.message : why->message));
}

static bool knows_job(struct nf_relay_server *server, const struct nf_channel *channel,
                      uint64_t job, struct nf_error *error)
{
    struct nf_daemon *daemon = NF_CONTAINER(server, struct nf_daemon, relay.server);

    return daemon->knows_job(daemon, nf_channel_key(channel), job, error);
}

bool nf_daemon_answer_heartbeat(struct nf_channel *channel, const struct nf_message *message)
{
    if (message->type != NF_MSG_HEARTBEAT)
        return false;
    nf_channel_send(channel, NF_MESSAGE(HEARTBEAT));
    return true;
}

void nf_daemon_turn(struct nf_daemon *daemon)
{
    nf_loop_run(daemon->loop);
    nf_time deadline = nf_rendezvous_server_step(&daemon->rendezvous.server, nf_now());

    /* Flushing comes last, because the others queue messages. */
    deadline = nf_min(deadline, nf_relay_server_step(&daemon->relay.server, nf_now()));
    deadline = nf_min(deadline, daemon->tick(daemon));
    int wait = nf_poll_timeout(nf_min(deadline, nf_loop_flush(daemon->loop)));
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
        event_new(daemon->base, nf_loop_fd(daemon->loop), EV_READ | EV_PERSIST, take_event, daemon);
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

    /* Every rank of a starting job holds a connection. */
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
    daemon->acceptor = (struct nf_acceptor){accept_channel, note_failure};
    nf_rendezvous_service_init(&daemon->rendezvous);
    nf_relay_service_init(&daemon->relay);
    daemon->relay.server.knows_job = knows_job;
    daemon->loop = nf_loop_create(error);
    return daemon->loop && (make_events(daemon) || nf_fail_memory(error)) &&
           (!config->has_http || nf_web_start(&daemon->web, daemon->base, &config->http, error));
}

struct nf_listener *nf_daemon_listen(struct nf_daemon *daemon, struct nf_address *address,
                                     const struct nf_keyring *ring, struct nf_error *error)
{
    return nf_loop_listen(daemon->loop, address, (struct nf_ports){0}, ring, &daemon->acceptor,
                          error);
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
    nf_rendezvous_server_clear(&daemon->rendezvous.server, NULL);
    nf_relay_server_clear(&daemon->relay.server);
    nf_loop_destroy(daemon->loop);
    nf_relay_service_free(&daemon->relay);
}
