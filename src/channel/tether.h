/* A link to a daemon that is dialled again whenever it ends or falls silent. */
#ifndef NF_CHANNEL_TETHER_H
#define NF_CHANNEL_TETHER_H

#include "channel/link.h"

/* The owner sets the first four fields and the link's name, and zeroes the rest. */
struct nf_tether {
    struct nf_hub *hub;
    const struct nf_key *key;
    struct nf_endpoint endpoint; /* its addresses are tried in turn */
    nf_time timeout;             /* of silence */
    struct nf_link link;
    struct nf_error why; /* it was last lost */
    unsigned next;       /* address */
    bool answered;       /* on this link */
    nf_time beat_at;
    nf_time retry_at;
    nf_time backoff;
};

enum nf_tether_event {
    NF_TETHER_IDLE,
    NF_TETHER_DIALLED, /* the owner now sends its first message */
    NF_TETHER_MESSAGE,
    NF_TETHER_LOST, /* an error from the daemon counts too. It has no other address to try */
};

/* Call it until it is idle, and again at the deadline. A message is for json_decref(). */
enum nf_tether_event nf_tether_poll(struct nf_tether *tether, nf_time now, json_t **message);
nf_time nf_tether_deadline(const struct nf_tether *tether);

/* Says goodbye, and does not dial again before `until`. */
void nf_tether_release(struct nf_tether *tether, nf_time until);

static inline const struct nf_address *nf_tether_address(const struct nf_tether *tether)
{
    return &tether->endpoint.addresses[tether->next];
}

#endif
