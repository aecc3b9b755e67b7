/* The shipped rendezvous server and relay, on simulated channels. The daemons have both, and rank 0
 * uses the first. */
#ifndef NF_TOOLS_SIM_SERVER_H
#define NF_TOOLS_SIM_SERVER_H

#include "session/relay_server.h"
#include "tools/sim/channel.h"

struct nf_sim_server {
    struct nf_sim_owner owner;
    struct nf_rendezvous_server rendezvous;
    struct nf_sim_owner relay_owner;
    struct nf_relay_server relay;
};

void nf_sim_server_init(struct nf_sim_server *server, struct nf_sim_host *host);
void nf_sim_server_accept(struct nf_sim_server *server, struct nf_channel *channel,
                          const struct nf_message *message);

/* Returns its next deadline. */
nf_time nf_sim_server_step(struct nf_sim_server *server);

/* Closes its channels. The ranks are told `why`, unless that is NULL. */
void nf_sim_server_clear(struct nf_sim_server *server, const struct nf_error *why);

#endif
