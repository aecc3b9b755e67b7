/* What the aggregator and the controller share: a control port with a rendezvous server and a
 * relay, an HTTP port, and the loop that serves them. */
#ifndef NF_DAEMON_DAEMON_H
#define NF_DAEMON_DAEMON_H

#include "channel/relay.h"
#include "channel/rendezvous.h"
#include "daemon/web.h"

struct nf_daemon_config {
    struct nf_address listen;
    struct nf_address http;
    bool has_http;
    struct nf_keyring ring;
};

#define NF_DAEMON_EVENTS 5

/* Embedded in its owner, who sets the four functions and the web's routes and zeroes the rest. */
struct nf_daemon {
    /* Gets a new channel with its first message, and must adopt it or close it. */
    void (*accept)(struct nf_daemon *daemon, struct nf_channel *channel,
                   const struct nf_message *message);
    /* Runs after every event. Returns the next deadline, by nf_now(). */
    nf_time (*tick)(struct nf_daemon *daemon);
    /* Gets SIGINT, SIGTERM and SIGHUP. */
    void (*signalled)(struct nf_daemon *daemon, int signal);
    struct nf_web web;
    /* Whether a tenant's key, by its name, has that job here. See struct nf_relay_server. */
    bool (*knows_job)(struct nf_daemon *daemon, const char *key, uint64_t job,
                      struct nf_error *error);

    struct nf_acceptor acceptor;
    struct nf_loop *loop;
    struct nf_rendezvous_service rendezvous;
    struct nf_relay_service relay;
    struct event_base *base;
    struct event *events[NF_DAEMON_EVENTS];
    nf_time logged_at; /* When a failure to accept was last logged. */
};

/* Opens all but the control port, and fills in the HTTP port. Close it even if this fails. */
bool nf_daemon_open(struct nf_daemon *daemon, struct nf_daemon_config *config,
                    struct nf_error *error);
void nf_daemon_close(struct nf_daemon *daemon);

/* Opens the control port, and fills in the port's number. */
struct nf_listener *nf_daemon_listen(struct nf_daemon *daemon, struct nf_address *address,
                                     const struct nf_keyring *ring, struct nf_error *error);

/* Serves until nf_daemon_stop(). */
void nf_daemon_run(struct nf_daemon *daemon);
void nf_daemon_stop(struct nf_daemon *daemon);

/* Call it after an event that the owner has added to the base itself. */
void nf_daemon_turn(struct nf_daemon *daemon);

/* Answers a heartbeat. Returns whether the message was one. */
bool nf_daemon_answer_heartbeat(struct nf_channel *channel, const struct nf_message *message);

#endif
