#include "session/epoch.h"

#include <stdio.h>

struct nf_host_name nf_epoch_host_name(const struct nf_epoch *epoch, uint32_t host)
{
    struct nf_host_name name;

    if (host < epoch->plan.ranks)
        snprintf(name.text, sizeof name.text, "rank %u", host);
    else
        snprintf(name.text, sizeof name.text, "%s", nf_epoch_aggregator(epoch, host)->name);
    return name;
}
