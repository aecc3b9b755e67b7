#include "client/epoch.h"

#include <stdio.h>

void nf_epoch_free(struct nf_epoch *epoch)
{
    nf_plan_free(&epoch->plan);
    json_decref(epoch->aggregators);
    *epoch = (struct nf_epoch){0};
}

struct nf_host_name nf_epoch_host_name(const struct nf_epoch *epoch, uint32_t host)
{
    struct nf_host_name name;

    if (host < epoch->plan.ranks)
        snprintf(name.text, sizeof name.text, "rank %u", host);
    else
        snprintf(
            name.text, sizeof name.text, "%s",
            nf_message_text(json_array_get(epoch->aggregators, host - epoch->plan.ranks), "name"));
    return name;
}
