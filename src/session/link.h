/* A link between a parent and its child in the control tree. It outlasts its channels: numbered
 * messages are kept until they are acknowledged, and sent again on the next channel. The child
 * dials. A parent without a channel pings the child, to learn soon whether that has died. */
#ifndef NF_SESSION_LINK_H
#define NF_SESSION_LINK_H

#include "session/peers.h"

/* What the links of one rank share. */
struct nf_link_context {
    struct nf_channel_io *io;
    struct nf_peer_info own;
    nf_time timeout;
    nf_time now;
    bool needs_peers;
    const struct nf_key_pair *key_pair;
    /* What every channel gets after the numbered messages: the job's failure, or its close. It
     * takes no memory, so it also tells of a want of that. */
    const struct nf_message *last_word;
};

struct nf_link {
    struct nf_link_context *context;
    uint32_t rank; /* The peer's. */
    bool to_parent;
    bool located; /* `peer` and `address` are known, and the timers run. */
    struct nf_peer_info peer;
    struct nf_address address;
    uint8_t public_key[NF_PUBLIC_KEY_SIZE]; /* A child's, once it has joined. */

    struct nf_channel *channel;
    struct nf_channel *ping;
    struct nf_message_queue unacknowledged;
    uint64_t sent;
    uint64_t received;

    bool was_up;      /* The peer has been heard on it. */
    nf_time heard_at; /* On a channel of the link. */
    nf_time alive_at; /* On any path. */
    nf_time dialled_at;
    nf_time grace; /* The extra time for a handshake, which doubles while none completes. */
    nf_time pinged_at;
    nf_time redial_at; /* When a channel that stays silent is replaced, or 0. */
    nf_time retry_at;
    nf_time backoff;
    nf_time beat_at;
    nf_time keepalive_at;
    struct nf_error trouble; /* Why the last channel ended. */

    struct nf_error death; /* Once it is set, the link is no longer dialled or timed. */
    bool died_silent;      /* The peer may only be frozen or cut off. */
};

void nf_link_free(struct nf_link *link);

/* Starts the timers. */
void nf_link_locate(struct nf_link *link, const struct nf_peer_info *peer,
                    struct nf_address address);

/* Numbers the message, and delivers it exactly once. False without memory. */
bool nf_link_send(struct nf_link *link, const struct nf_message *message);

/* For a survey's messages, which have no number, and are lost with their channel. */
void nf_link_send_once(const struct nf_link *link, const struct nf_message *message);

/* Sends the context's last word, once that is set. */
void nf_link_send_last_word(struct nf_link *link);

/* Tells the peer at once what has been received. */
void nf_link_acknowledge(struct nf_link *link);

/* In a parent: takes the channel on which the child has joined, in place of any other. */
void nf_link_attach(struct nf_link *link, struct nf_channel *channel);

/* In a child: the parent has pinged it, and so has no channel. */
void nf_link_note_ping(struct nf_link *link);

static inline bool nf_link_owns(const struct nf_link *link, const struct nf_channel *channel)
{
    return link->channel == channel || link->ping == channel;
}

/* For an event of a channel that it owns. Returns the event's message if that is for the tree. */
const struct nf_message *nf_link_handle(struct nf_link *link, const struct nf_channel_event *event);

/* Drops the channel, tells the peer why, and gives the peer up. */
void nf_link_reject(struct nf_link *link, const struct nf_error *why);

/* Whether the channel has been silent for so long that something is wrong. */
bool nf_link_is_silent(const struct nf_link *link);

/* Whether the caller is to send the peer a keepalive over UDP now, and what its echo does. */
bool nf_link_wants_keepalive(struct nf_link *link);
void nf_link_note_echo(struct nf_link *link);

/* Dials, sends heartbeats and looks at the time. Returns the next deadline. */
nf_time nf_link_step(struct nf_link *link);

static inline bool nf_link_is_dead(const struct nf_link *link)
{
    return link->death.status != NETFOLD_OK;
}

#endif
