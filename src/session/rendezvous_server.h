/* The rendezvous server collects the peer info of a job's ranks, and gives the table to rank 0.
 * Once that has accepted it, the server tells each other rank of its parent, and forgets the job.
 */
#ifndef NF_SESSION_RENDEZVOUS_SERVER_H
#define NF_SESSION_RENDEZVOUS_SERVER_H

#include "session/io.h"

#define NF_TENANTS_MEET "a tenant's ranks meet at NETFOLD_CONTROLLER, or at MASTER_ADDR"

/* The owner sets `io`, and zeroes the rest. */
struct nf_rendezvous_server {
    struct nf_channel_io *io;
    struct nf_gathering *gatherings;
    /* The last peer that failed the handshake. It may be the rank that a job is missing. */
    struct nf_error refusal;
    nf_time refused_at;
};

struct nf_registrant {
    struct nf_channel *channel;
    struct nf_address address;
    const char *tenant; /* Empty for the operator. */
};

/* Takes over a new channel. It refuses one whose first message is not "meet". */
void nf_rendezvous_server_accept(struct nf_rendezvous_server *server,
                                 const struct nf_registrant *registrant,
                                 const struct nf_message *message, nf_time now);

/* For a later event of such a channel. */
void nf_rendezvous_server_handle(struct nf_rendezvous_server *server,
                                 const struct nf_channel_event *event, nf_time now);

/* Notes why a peer has failed its handshake. */
void nf_rendezvous_server_note_refusal(struct nf_rendezvous_server *server,
                                       const struct nf_address *peer, const struct nf_error *why,
                                       nf_time now);

/* Call it after events, and at the deadline that it returns. */
nf_time nf_rendezvous_server_step(struct nf_rendezvous_server *server, nf_time now);

/* Whether it has yet to answer ranks, of a job that is complete or has failed. */
bool nf_rendezvous_server_owes_answers(const struct nf_rendezvous_server *server);

/* Closes every channel. The ranks are told `why`, unless that is NULL. */
void nf_rendezvous_server_clear(struct nf_rendezvous_server *server, const struct nf_error *why);

#endif
