#include "tools/sim/server.h"

static void handle(struct nf_sim_owner *owner, const struct nf_channel_event *event)
{
    struct nf_sim_server *server = NF_CONTAINER(owner, struct nf_sim_server, owner);

    nf_rendezvous_server_handle(&server->rendezvous, event, owner->host->world->now);
}

static void handle_relayed(struct nf_sim_owner *owner, const struct nf_channel_event *event)
{
    struct nf_sim_server *server = NF_CONTAINER(owner, struct nf_sim_server, relay_owner);

    nf_relay_server_handle(&server->relay, event, owner->host->world->now);
}

void nf_sim_server_init(struct nf_sim_server *server, struct nf_sim_host *host)
{
    nf_sim_owner_init(&server->owner, host, handle);
    server->rendezvous = (struct nf_rendezvous_server){&server->owner.io};
    nf_sim_owner_init(&server->relay_owner, host, handle_relayed);
    server->relay.io = &server->relay_owner.io;
}

void nf_sim_server_accept(struct nf_sim_server *server, struct nf_channel *channel,
                          const struct nf_message *message)
{
    const struct nf_sim_host *peer = nf_sim_channel_host(nf_sim_channel_peer(channel));
    struct nf_registrant registrant = {channel, peer->address, ""};

    if (nf_relay_server_takes(message)) {
        nf_sim_channel_adopt(channel, &server->relay_owner);
        nf_relay_server_accept(&server->relay, &registrant, message, peer->world->now);
    } else {
        nf_sim_channel_adopt(channel, &server->owner);
        nf_rendezvous_server_accept(&server->rendezvous, &registrant, message, peer->world->now);
    }
}

nf_time nf_sim_server_step(struct nf_sim_server *server)
{
    nf_time now = server->owner.host->world->now;

    return nf_min(nf_rendezvous_server_step(&server->rendezvous, now),
                  nf_relay_server_step(&server->relay, now));
}

void nf_sim_server_clear(struct nf_sim_server *server, const struct nf_error *why)
{
    nf_rendezvous_server_clear(&server->rendezvous, why);
    nf_relay_server_clear(&server->relay);
    nf_sim_owner_end(&server->owner);
    nf_sim_owner_end(&server->relay_owner);
}
