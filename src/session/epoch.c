#include "session/epoch.h"

#include <stdio.h>

struct nf_participant_name nf_epoch_participant_name(const struct nf_epoch *epoch,
                                                     uint32_t participant)
{
    struct nf_participant_name name;

    if (participant < epoch->plan.ranks)
        snprintf(name.text, sizeof name.text, "rank %u", participant);
    else
        snprintf(name.text, sizeof name.text, "%s", nf_epoch_aggregator(epoch, participant)->name);
    return name;
}
