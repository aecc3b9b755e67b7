/* The shipped rendezvous server, on simulated channels. The daemons and rank 0 have one. */
#ifndef NF_TOOLS_SIM_SERVER_H
#define NF_TOOLS_SIM_SERVER_H

#include "session/rendezvous_server.h"
#include "tools/sim/channel.h"

struct nf_sim_server {
    struct nf_sim_owner owner;
    struct nf_rendezvous_server rendezvous;
};

void nf_sim_server_init(struct nf_sim_server *server, struct nf_sim_host *host);
void nf_sim_server_accept(struct nf_sim_server *server, struct nf_channel *channel,
                          const struct nf_message *message);

/* Closes its channels. The ranks are told `why`, unless that is NULL. */
void nf_sim_server_clear(struct nf_sim_server *server, const struct nf_error *why);

#endif
