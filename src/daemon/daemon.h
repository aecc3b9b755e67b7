/* What the aggregator and the controller share: a control port that is also a meeting point, an
 * HTTP port, and the loop that serves them. */
#ifndef NF_DAEMON_DAEMON_H
#define NF_DAEMON_DAEMON_H

#include "channel/meeting.h"
#include "daemon/web.h"

struct nf_daemon_config {
    struct nf_address listen;
    struct nf_address http;
    bool has_http;
    struct nf_keyring ring;
};

#define NF_DAEMON_EVENTS 5

/* Embedded in its owner, who sets the three functions and the web's routes and zeroes the rest. */
struct nf_daemon {
    /* A channel's first message. */
    void (*welcome)(struct nf_daemon *daemon, struct nf_channel *channel, json_t *message);
    /* After every event. Returns the next deadline, by nf_now(). */
    nf_time (*tick)(struct nf_daemon *daemon);
    /* SIGINT, SIGTERM or SIGHUP. */
    void (*signalled)(struct nf_daemon *daemon, int signal);
    struct nf_web web;

    struct nf_handler reception;
    struct nf_hub *hub;
    struct nf_meeting meeting;
    struct event_base *base;
    struct event *events[NF_DAEMON_EVENTS];
    nf_time logged_at;
};

/* Opens all but the control port, and fills in the HTTP port. Close it even if this fails. */
bool nf_daemon_open(struct nf_daemon *daemon, struct nf_daemon_config *config,
                    struct nf_error *error);
void nf_daemon_close(struct nf_daemon *daemon);

/* Serves until nf_daemon_stop(). */
void nf_daemon_run(struct nf_daemon *daemon);
void nf_daemon_stop(struct nf_daemon *daemon);

/* After an event that the owner has added to the base itself. */
void nf_daemon_turn(struct nf_daemon *daemon);

/* Answers a heartbeat. Returns whether the message was one. */
bool nf_daemon_answer_beat(struct nf_channel *channel, const json_t *message);

#endif
