/* A rank's registrations with relays, through which the ranks that cannot dial it reach it. A job
 * whose ranks reach each other promptly never opens them. session/relay_server.h has the rules. */
#ifndef NF_SESSION_RELAYS_H
#define NF_SESSION_RELAYS_H

#include "session/reconnect.h"
#include "session/state.h"

#define NF_RELAYS_MAX 8

struct nf_relay {
    struct nf_reconnect registration;
    uint32_t silences; /* How often it has fallen silent, which dooms the circuits of that time. */
};

struct nf_relays {
    uint32_t count;
    uint32_t configured; /* The first so many are the rank's own daemons. Plans name the others. */
    struct nf_relay at[NF_RELAYS_MAX];
    nf_time up_at;                       /* When any of them was last known to work, or 0. */
    LIST_HEAD(, nf_bound_channel) bound; /* Those whose caller has yet to speak. */
};

static inline bool nf_session_has_daemons(const struct nf_session *session)
{
    return session->config.controller || session->config.aggregator_count > 0;
}

/* The address of a rank at any relay. */
struct nf_relay_address nf_relay_address_of(const struct nf_peer_info *peer);

/* Starts to register, once the rank has its peer info. It does nothing a second time. */
void nf_relays_open(struct nf_session *session);

/* Registers with a plan's aggregators too. */
void nf_relays_follow(struct nf_session *session, const struct nf_proposal *proposal);

/* Unless the rank `goes_on`, the relays tell its callers that it has ended. Circuits stay. */
void nf_relays_close(struct nf_session *session, bool goes_on);

enum nf_relay_outcome {
    NF_RELAY_UNKNOWN, /* The channel is none of these. */
    NF_RELAY_HANDLED,
    NF_RELAY_ACCEPTED, /* The event has a caller's first message. The channel is now a rank's. */
};

enum nf_relay_outcome nf_relays_handle(struct nf_session *session,
                                       const struct nf_channel_event *event);
void nf_relays_step(struct nf_session *session);

/* Whether no relay has worked for half a timeout. If so, it gives the first one's fault. */
bool nf_relays_are_down(const struct nf_session *session, struct nf_error *why);

#endif
