/* A relay on a loop's channels, which bounds the memory that each tenant's messages take. The
 * daemons run one. */
#ifndef NF_CHANNEL_RELAY_H
#define NF_CHANNEL_RELAY_H

#include "channel/dialer.h"
#include "session/relay_server.h"

/* For the messages that one tenant's ranks have sent in part, or have yet to read. */
#define NF_RELAY_MEMORY (64 * NF_MIB)

/* It must not move. Its owner steps the server, and sets the server's `knows_job`. */
struct nf_relay_service {
    struct nf_handler handler;
    struct nf_dialer dialer;
    struct nf_relay_server server;
    struct nf_tenant_budget *budgets;
};

void nf_relay_service_init(struct nf_relay_service *service);

/* Takes over a new channel whose first message is for the relay. */
void nf_relay_service_accept(struct nf_relay_service *service, struct nf_channel *channel,
                             const struct nf_message *message);

/* Call it once the server is cleared, and the loop destroyed. */
void nf_relay_service_free(struct nf_relay_service *service);

#endif
