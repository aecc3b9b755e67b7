/* A control channel whose messages wait in a queue, so that its owner reads as straight code. */
#ifndef NF_CHANNEL_LINK_H
#define NF_CHANNEL_LINK_H

#include "channel/hub.h"

#define NF_BEATS_IN_TIMEOUT 8

/* Zero is a link that has not been used. It must not move while it is open. */
struct nf_link {
    struct nf_handler handler;
    struct nf_channel *channel; /* NULL unless open */
    json_t *inbox;
    struct nf_error ended; /* why the other side is gone */
    bool heard;            /* set by every message, heartbeats too */
    nf_time heard_at;      /* kept by nf_link_pulse() */
    char name[288];        /* such as "rank 3" */
};

/* Both keep the name and start afresh. A failure to connect shows in `ended`. */
void nf_link_dial(struct nf_link *link, struct nf_hub *hub, struct nf_address address,
                  const struct nf_key *key, nf_time patience);
void nf_link_adopt(struct nf_link *link, struct nf_channel *channel);

void nf_link_close(struct nf_link *link);

/* Takes the reference. On a link that is not open, it does nothing else. */
void nf_link_send(struct nf_link *link, json_t *message);

/* The oldest message that is not a heartbeat, for json_decref(), or NULL. */
json_t *nf_link_take(struct nf_link *link);

/* Sends the heartbeat if `beat`, and returns since when the other side has been silent. */
nf_time nf_link_pulse(struct nf_link *link, bool beat, nf_time now);

/* Whether the peer's host answered the dial by saying that nothing listens there. */
bool nf_link_was_refused(const struct nf_link *link);

/* How long to try a way that may be closed, given how long a peer may be silent. */
static inline nf_time nf_patience(nf_time timeout)
{
    return nf_min(timeout, nf_max(10 * NF_SECOND, timeout / 3));
}

static inline bool nf_link_ready(const struct nf_link *link)
{
    return link->channel && nf_channel_ready(link->channel);
}

static inline bool nf_link_ended(const struct nf_link *link)
{
    return link->ended.status != NETFOLD_OK;
}

#endif
