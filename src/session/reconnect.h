/* A channel to a server, which is dialled again whenever it ends or falls silent. */
#ifndef NF_SESSION_RECONNECT_H
#define NF_SESSION_RECONNECT_H

#include "session/io.h"

/* The owner sets the first six fields, and zeroes the rest. */
struct nf_reconnect {
    struct nf_channel_io *io;
    struct nf_endpoint endpoint;    /* Its addresses are tried in turn. */
    nf_time timeout;                /* Of silence. */
    bool exclusive;                 /* As in struct nf_dial. */
    char name[NF_DAEMON_NAME_SIZE]; /* Such as "aggregator host:7411". */
    bool eager;                     /* The first retries come within milliseconds. */

    struct nf_channel *channel; /* NULL between attempts. */
    struct nf_error why;        /* The last one ended. */
    bool was_refusal;           /* The server said so itself. */
    bool is_suspect;            /* The owner sets this to keep later dials off the connection. */
    unsigned next;              /* The index of the address in use. */
    bool ready;
    nf_time heard_at;
    nf_time beat_at;
    nf_time retry_at;
    nf_time backoff;
};

enum nf_reconnect_outcome {
    NF_RECONNECT_NOTHING,
    NF_RECONNECT_DIALLED, /* The owner may send its first message. */
    NF_RECONNECT_READY,
    NF_RECONNECT_MESSAGE, /* The event has one for the owner. */
    NF_RECONNECT_LOST,    /* A refusal counts too. There is no other address to try. */
};

/* For an event of its channel. */
enum nf_reconnect_outcome nf_reconnect_handle(struct nf_reconnect *reconnect,
                                              const struct nf_channel_event *event, nf_time now);

/* Call it after events, and at the deadline. */
enum nf_reconnect_outcome nf_reconnect_step(struct nf_reconnect *reconnect, nf_time now);
nf_time nf_reconnect_deadline(const struct nf_reconnect *reconnect);

/* Does nothing between attempts. */
void nf_reconnect_send(struct nf_reconnect *reconnect, const struct nf_message *message);

/* Tells the server why the channel ends, and counts that as a loss. */
void nf_reconnect_refuse(struct nf_reconnect *reconnect, const struct nf_error *why, nf_time now);

/* Closes the channel after a last message of that type, and does not dial again before `until`. */
void nf_reconnect_release(struct nf_reconnect *reconnect, enum nf_message_type farewell,
                          nf_time until);

static inline const struct nf_address *nf_reconnect_address(const struct nf_reconnect *reconnect)
{
    return &reconnect->endpoint.addresses[reconnect->next];
}

#endif
