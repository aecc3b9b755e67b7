/* The relay joins channels between ranks that cannot reach each other, as TURN does for TCP
 * (RFC 6062). A rank registers its address there ("listen"). A caller names that address
 * ("connect"), and the relay tells the rank ("incoming"), which opens a further channel ("bind").
 * The two channels are then a circuit, on which the relay forwards every message.
 *
 * It dials nobody and queues nothing. An address holds the secret of a rank's peer info, so only
 * that rank's job can name it, and each tenant has addresses of its own. */
#ifndef NF_SESSION_RELAY_SERVER_H
#define NF_SESSION_RELAY_SERVER_H

#include "session/rendezvous_server.h"

#include <sys/queue.h>

#define NF_RELAY_BUCKETS 1024

/* The owner sets the first two fields, and zeroes the rest. */
struct nf_relay_server {
    struct nf_channel_io *io;
    /* Whether the tenant at that channel's other end runs the job under this daemon. The error's
     * status is NETFOLD_ERR_KEY if its key is revoked. It may be NULL if no tenant comes. */
    bool (*knows_job)(struct nf_relay_server *server, const struct nf_channel *channel,
                      uint64_t job, struct nf_error *error);

    LIST_HEAD(, nf_relay_party) parties; /* The newest is first. */
    LIST_HEAD(, nf_relay_party) by_channel[NF_RELAY_BUCKETS];
    nf_time review_at; /* While there are parties. */
};

/* Whether a channel that starts with this message is for the relay. */
bool nf_relay_server_takes(const struct nf_message *message);

/* Takes over such a channel. */
void nf_relay_server_accept(struct nf_relay_server *server, const struct nf_registrant *registrant,
                            const struct nf_message *message, nf_time now);

/* For a later event of it. */
void nf_relay_server_handle(struct nf_relay_server *server, const struct nf_channel_event *event,
                            nf_time now);

/* Call it after events, and at the deadline that it returns. */
nf_time nf_relay_server_step(struct nf_relay_server *server, nf_time now);

/* Closes every channel. */
void nf_relay_server_clear(struct nf_relay_server *server);

#endif
