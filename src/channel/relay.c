#include "channel/relay.h"

#include "base/clock.h"

#include <stdlib.h>
#include <string.h>

/* It lasts as long as the service. Only the operator can add tenants. */
struct nf_tenant_budget {
    struct nf_tenant_name tenant;
    struct nf_memory_budget memory;
    struct nf_tenant_budget *next;
};

static void handle(struct nf_handler *handler, const struct nf_channel_event *event)
{
    struct nf_relay_service *service = NF_CONTAINER(handler, struct nf_relay_service, handler);

    nf_relay_server_handle(&service->server, event, nf_now());
}

void nf_relay_service_init(struct nf_relay_service *service)
{
    *service = (struct nf_relay_service){
        .handler = {handle},
        .dialer = nf_dialer_make(NULL, NULL, (struct nf_ports){0}, NULL), /* It never dials. */
        .server = {&service->dialer.io},
    };
}

/* Returns NULL without memory. */
static struct nf_tenant_budget *budget_of(struct nf_relay_service *service,
                                          struct nf_tenant_name tenant)
{
    struct nf_tenant_budget **link = &service->budgets;

    while (*link && strcmp((*link)->tenant.text, tenant.text) != 0)
        link = &(*link)->next;
    if (!*link && (*link = malloc(sizeof **link)))
        **link = (struct nf_tenant_budget){tenant, {NF_RELAY_MEMORY}};
    return *link;
}

void nf_relay_service_accept(struct nf_relay_service *service, struct nf_channel *channel,
                             const struct nf_message *message)
{
    struct nf_tenant_budget *budget = budget_of(service, nf_key_tenant(nf_channel_key(channel)));
    struct nf_error error;

    if (!budget) {
        (void)nf_fail_memory(&error);
        nf_channel_refuse(channel, &error);
        return;
    }
    struct nf_registrant registrant = {channel, *nf_channel_peer(channel), budget->tenant.text};
    nf_channel_adopt(channel, &service->handler);
    nf_channel_trust_within(channel, &budget->memory);
    nf_relay_server_accept(&service->server, &registrant, message, nf_now());
}

void nf_relay_service_free(struct nf_relay_service *service)
{
    for (struct nf_tenant_budget *budget; (budget = service->budgets); free(budget))
        service->budgets = budget->next;
}
