#include "channel/rendezvous.h"

#include "base/clock.h"

static void handle(struct nf_handler *handler, const struct nf_channel_event *event)
{
    struct nf_rendezvous_service *service =
        NF_CONTAINER(handler, struct nf_rendezvous_service, handler);

    nf_rendezvous_server_handle(&service->server, event, nf_now());
}

void nf_rendezvous_service_init(struct nf_rendezvous_service *service)
{
    *service = (struct nf_rendezvous_service){
        .handler = {handle},
        .dialer = nf_dialer_make(NULL, NULL, (struct nf_ports){0}, NULL), /* It never dials. */
        .server = {&service->dialer.io},
    };
}

void nf_rendezvous_service_accept(struct nf_rendezvous_service *service, struct nf_channel *channel,
                                  const struct nf_message *message)
{
    struct nf_tenant_name tenant = nf_key_tenant(nf_channel_key(channel));
    struct nf_registrant registrant = {channel, *nf_channel_peer(channel), tenant.text};

    nf_channel_adopt(channel, &service->handler);
    nf_rendezvous_server_accept(&service->server, &registrant, message, nf_now());
}
