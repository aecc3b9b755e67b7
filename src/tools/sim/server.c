#include "tools/sim/server.h"

static void handle(struct nf_sim_owner *owner, const struct nf_channel_event *event)
{
    struct nf_sim_server *server = NF_CONTAINER(owner, struct nf_sim_server, owner);

    nf_rendezvous_server_handle(&server->rendezvous, event, owner->host->world->now);
}

void nf_sim_server_init(struct nf_sim_server *server, struct nf_sim_host *host)
{
    nf_sim_owner_init(&server->owner, host, handle);
    server->rendezvous = (struct nf_rendezvous_server){&server->owner.io};
}

void nf_sim_server_accept(struct nf_sim_server *server, struct nf_channel *channel,
                          const struct nf_message *message)
{
    const struct nf_sim_host *peer = nf_sim_channel_host(nf_sim_channel_peer(channel));

    nf_sim_channel_adopt(channel, &server->owner);
    nf_rendezvous_server_accept(&server->rendezvous,
                                &(struct nf_registrant){channel, peer->address, ""}, message,
                                peer->world->now);
}

void nf_sim_server_clear(struct nf_sim_server *server, const struct nf_error *why)
{
    nf_rendezvous_server_clear(&server->rendezvous, why);
    nf_sim_owner_end(&server->owner);
}
