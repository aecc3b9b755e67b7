#include "agg/subnets.h"

#include "net/interface_list.h"

#include <stdlib.h>

/* A rank in a container on another host may have an address in a local bridge's subnet. */
static bool is_offered(const struct nf_interface_entry *entry, const struct nf_address *listen)
{
    return entry->has_carrier && !entry->is_loopback && !entry->is_local_bridge &&
           (nf_address_is_v4(&entry->address) || !nf_address_is_v4(listen));
}

uint32_t nf_agg_list_subnets(const struct nf_agg_config *config,
                             struct nf_subnet subnets[NF_SUBNETS_MAX])
{
    struct nf_interface_list list;
    struct nf_error ignored; /* The job then uses the address by which it came. */
    uint32_t count = 0;

    if (!nf_address_is_any(&config->daemon.listen) || !nf_address_is_any(&config->advertise) ||
        !nf_interface_list_read(&list, &ignored))
        return 0;
    for (uint32_t i = 0; i < list.count && count < NF_SUBNETS_MAX; i++) {
        if (is_offered(&list.at[i], &config->daemon.listen))
            subnets[count++] = (struct nf_subnet){list.at[i].address, list.at[i].prefix};
    }
    free(list.at);
    return count;
}
