/* A session's insides, shared by the files of this folder. Calls between them go one way:
 *
 *   session -> rendezvous, shrink, steps, leader, survey
 *   leader  -> controller_client, grants, leases
 *   those three -> daemons
 *   survey, leader -> diagnosis -> verdict -> stall
 *   steps, grants -> proposal, validation
 *   leader, proposal -> isolation
 *   all of those -> tree -> job_key, link, peer_dialer -> relays
 */
#ifndef NF_SESSION_STATE_H
#define NF_SESSION_STATE_H

#include "base/run_clock.h"
#include "session/link.h"
#include "session/session.h"

#include <sys/queue.h>

/* This rank's place in the control tree. */
struct nf_tree {
    struct nf_link_context context;
    struct nf_link links[NF_TREE_FAN_OUT + 1]; /* The children, and then any parent. */
    uint32_t children;
    uint32_t link_count;
    uint32_t joined; /* These six have a bit for each child, and the last for this rank. */
    uint32_t wants_peers;
    uint32_t given_peers;
    uint32_t given_key;
    uint32_t answered;
    uint32_t confirmed;
    bool has_outage;       /* In this round, a link in its subtree has been silent. */
    bool has_relayed_link; /* A child has joined through a relay. */

    struct nf_message_queue steps; /* Those that are announced, and not yet begun. */
    uint64_t round;                /* Counts the announcements. */
    struct nf_answer gathered;
    struct nf_trouble
        trouble; /* In the leader: what the ranks have reported of the running plan. */

    struct nf_survey survey;                      /* The latest. */
    struct nf_message *readings[NF_TREE_FAN_OUT]; /* Each child's latest, or NULL. */
    bool has_waiter;                              /* A child has just asked for a survey. */

    bool leaving; /* A rank leaves after so many operations. */
    struct nf_leave leave;
    bool closed;                 /* Every rank has their results. */
    struct nf_message last_word; /* "failure" once the job has failed, or else "close". */
};

/* The step that this rank is taking. */
struct nf_step {
    struct nf_message *message; /* NULL between steps. */
    uint64_t round;
    nf_time begun_at;
};

/* See session/survey.h. */
struct nf_surveying {
    uint64_t number;       /* Of the last survey that this rank has taken. */
    struct nf_reading own; /* As it was then. */
    bool is_open;          /* That survey has not been answered. */
    bool has_finished;
    nf_time started_at;  /* When the job's first plan did. */
    nf_time surveyed_at; /* Or when a child's request was last passed on. */
    nf_time check_at;    /* When the next is due if the rank has made calls. NF_NEVER while idle. */
    struct nf_survey_record *record; /* In the leader, from the first survey on. */
};

/* See session/rails.h. */
struct nf_rails {
    const struct nf_address *own; /* One for each of this rank's interfaces. */
    uint32_t own_count;
    struct nf_blob *table; /* NULL on a single rail. */
};

/* session/peer_dialer.h explains it. */
struct nf_peer_dialer {
    struct nf_channel_io io;
    LIST_HEAD(, nf_call) calls;
    struct nf_call *reported; /* The call whose end its owner is being told of, or NULL. */
    /* Names the port that a direct dial has last found. Behind NAT, others may have its address. */
    uint8_t reached[NF_PEER_SECRET_SIZE];
};

struct nf_session {
    struct nf_session_config config;
    struct nf_session_driver *driver;
    struct nf_run_clock clock;
    nf_time deadline; /* As the current nf_session_step() has it so far. */

    struct nf_rendezvous *rendezvous;  /* NULL once the ranks have met. */
    struct nf_blob *offered_table;     /* It has come from the parent, and is not yet checked. */
    const struct nf_peer_table *peers; /* NULL until it has been. */
    struct nf_rails rails;
    uint64_t job;
    bool has_job_key;
    uint8_t job_key[NF_JOB_KEY_SIZE];
    uint32_t leases_asked; /* In the leader: counts its requests for leases. */
    struct nf_tree tree;
    struct nf_peer_dialer peer_dialer;
    struct nf_relays *relays; /* NULL unless it is registering with any. */
    bool has_left_relays;
    bool is_isolated;         /* The ranks cannot reach each other. See session/isolation.h. */
    struct nf_leader *leader; /* NULL in the other ranks. */
    struct nf_shrink *shrink;
    struct nf_surveying surveying;

    struct nf_plan template;
    struct nf_epoch *running; /* Both may be NULL. */
    struct nf_epoch *pending;
    struct nf_step step;
    uint64_t fenced;                /* The lanes that wait for their replay. */
    struct nf_datapath_status data; /* As it was last read. */
    bool has_news;                  /* The datapath has, since then. */
    struct nf_trouble reported;     /* What the leader has been told of the running plan. */
    nf_time rtt;                    /* The longest that was measured, for edges that were not. */
    bool needs_tcp;                 /* Some edge of the job has been given TCP. */
    uint8_t udp_peers[NF_RANKS_MAX / 8]; /* A bit for each rank that UDP was found to reach. */
    bool started;
    uint32_t threads_offered;

    nf_time leave_by;   /* NF_NEVER until this rank leaves. */
    nf_time give_up_at; /* After a failure: when running operations fail too. */
    bool gave_up;
    bool failed_on_waking; /* The process had just been suspended for longer than the timeout. */
};

static inline nf_time nf_session_now(const struct nf_session *session)
{
    return session->clock.now;
}

/* For what the sessions of a process share, since each has a clock of its own. */
static inline nf_time nf_session_real_now(const struct nf_session *session)
{
    return nf_run_clock_real(&session->clock, session->clock.now);
}

static inline nf_time nf_session_timeout(const struct nf_session *session)
{
    return session->tree.context.timeout;
}

/* Has the driver step the session again by then. */
static inline void nf_session_wake_by(struct nf_session *session, nf_time deadline)
{
    session->deadline = nf_min(session->deadline, deadline);
}

/* Whether that time has come. If not, the session is woken then. */
static inline bool nf_session_is_past(struct nf_session *session, nf_time deadline)
{
    if (nf_session_now(session) < deadline)
        nf_session_wake_by(session, deadline);
    return nf_session_now(session) >= deadline;
}

static inline struct nf_datapath *nf_session_lock(const struct nf_session *session)
{
    return session->driver->lock(session->driver);
}

static inline void nf_session_unlock(const struct nf_session *session, bool changed)
{
    session->driver->unlock(session->driver, changed);
}

static inline bool nf_session_has_failed(const struct nf_session *session)
{
    return session->tree.last_word.type == NF_MSG_FAILURE;
}

/* No further step is announced or taken. */
static inline bool nf_session_is_over(const struct nf_session *session)
{
    return session->tree.closed || nf_session_has_failed(session);
}

static inline struct nf_address nf_session_address(const struct nf_session *session,
                                                   const struct nf_peer_info *peer, uint16_t port)
{
    return nf_peer_address(peer, port, &session->config.hints);
}

#endif
