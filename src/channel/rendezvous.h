/* A rendezvous server on a loop's channels. The daemons run one, and so may rank 0. */
#ifndef NF_CHANNEL_RENDEZVOUS_H
#define NF_CHANNEL_RENDEZVOUS_H

#include "channel/dialer.h"
#include "session/rendezvous_server.h"

/* It must not move. Its owner steps and clears the server. */
struct nf_rendezvous_service {
    struct nf_handler handler;
    struct nf_dialer dialer;
    struct nf_rendezvous_server server;
};

void nf_rendezvous_service_init(struct nf_rendezvous_service *service);

/* Takes over a new channel. It refuses one whose first message is not "meet". */
void nf_rendezvous_service_accept(struct nf_rendezvous_service *service, struct nf_channel *channel,
                                  const struct nf_message *message);

#endif
