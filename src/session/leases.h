/* The leader's leases on aggregators. It keeps one open at each that the job should have, and gets
 * it back when it is lost. */
#ifndef NF_SESSION_LEASES_H
#define NF_SESSION_LEASES_H

#include "session/reconnect.h"
#include "session/state.h"

struct nf_lease_client {
    struct nf_reconnect reconnect;
    struct nf_lease_client *next;
    uint32_t place; /* In the list of those that are wanted, or NF_ABSENT. */
    bool is_open;
    struct nf_opened offer;                   /* While it is open. */
    struct nf_subnet subnets[NF_SUBNETS_MAX]; /* The offer's. */
    struct nf_message *reply;                 /* To the latest request. */
    uint64_t told;                            /* As in nf_diagnosis_tell(). */
    uint32_t unanswered;                      /* Requests. */
    struct nf_paths paths; /* Its own to its parents, while they are being validated. */

    bool tried;         /* It has answered or failed at least once. */
    bool unneeded;      /* The job can do nothing with it. */
    bool draining;      /* It has asked the job to move off. */
    bool lacks_plugins; /* An isolated job leaves it out for that. */
    bool proposed;      /* The pending plan counts on it. */
    bool installed;     /* The running plan does. */
    uint64_t lanes;     /* Its lanes in the running plan. */

    nf_time listed_at;
    nf_time suspected_at;
    nf_time backoff; /* The wait before the next attempt, after its packets did not get through. */
};

/* It starts zeroed. */
struct nf_leases {
    struct nf_lease_client *first; /* Those that are wanted come first, in their order. */
    uint32_t wanted;
    uint64_t lost;           /* The lanes of the running plan whose aggregator has gone. */
    bool pending_is_invalid; /* An aggregator of the pending plan is lost. */
    struct nf_error refusal; /* What keeps the job from starting. */
};

#define NF_EACH_LEASE(lease, leases) \
    for (struct nf_lease_client * (lease) = (leases)->first; (lease); (lease) = (lease)->next)

/* From now on the job should have these. Others stay as long as the running plan has them. False
 * without memory. */
bool nf_leases_want(struct nf_session *session, struct nf_leases *leases,
                    const struct nf_endpoint *endpoints, uint32_t count);

/* Ends the leases that are neither wanted nor in use. With `all`, it ends every one. */
void nf_leases_prune(struct nf_leases *leases, bool all);

/* Returns whether the channel is a lease's. */
bool nf_leases_handle(struct nf_session *session, struct nf_leases *leases,
                      const struct nf_channel_event *event);
void nf_leases_step(struct nf_session *session, struct nf_leases *leases);

/* Whether a plan should wait for an aggregator that may yet answer. */
bool nf_leases_are_opening(struct nf_session *session, struct nf_leases *leases);

/* Whether the aggregators that could serve are other than those that do. */
bool nf_leases_have_changed(const struct nf_leases *leases);

/* Whether any aggregator could serve. */
bool nf_leases_can_serve(const struct nf_leases *leases);

/* For an isolated job that stands still for want of an aggregator: none has lanes any more, and
 * each is tried again soon. */
void nf_leases_start_over(struct nf_session *session, struct nf_leases *leases);

/* Proposes those that could serve. Describes each that is wanted, for the ranks. */
void nf_leases_propose(const struct nf_session *session, struct nf_leases *leases,
                       struct nf_aggregator_info *infos);

/* Ends a lease for a while, since the aggregator does not work. */
void nf_lease_suspend(struct nf_session *session, struct nf_leases *leases,
                      struct nf_lease_client *lease, const struct nf_error *why);

/* These lanes were silent. An aggregator whose lanes are so again and again is suspended, even
 * though its paths pass their validation. */
void nf_leases_suspect(struct nf_session *session, struct nf_leases *leases, uint64_t lanes);

void nf_lease_ask(struct nf_lease_client *lease, const struct nf_message *request);

/* Whether the wait for the reply is over. The lease then has a reply of that type, or it is no
 * longer proposed. */
bool nf_lease_await(struct nf_session *session, struct nf_leases *leases,
                    struct nf_lease_client *lease, enum nf_message_type answer, nf_time deadline);

#endif
