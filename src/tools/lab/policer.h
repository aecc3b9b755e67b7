/* A token bucket that drops what exceeds its rate, and queues nothing. */
#ifndef NF_TOOLS_LAB_POLICER_H
#define NF_TOOLS_LAB_POLICER_H

#include "base/numbers.h"

#include <stdbool.h>

struct nf_policer {
    uint64_t rate;   /* In bits a second. 0 admits everything. */
    uint64_t burst;  /* The bucket's size in bytes. */
    nf_time full_at; /* When the bucket will be full again. */
};

static inline nf_time nf_policer_time_for(const struct nf_policer *policer, uint64_t bytes)
{
    return bytes * 8 * NF_SECOND / policer->rate;
}

static inline bool nf_policer_admits(struct nf_policer *policer, uint64_t bytes, nf_time now)
{
    if (policer->rate == 0)
        return true;
    nf_time full_at = nf_max(policer->full_at, now) + nf_policer_time_for(policer, bytes);

    if (full_at - now > nf_policer_time_for(policer, policer->burst))
        return false;
    policer->full_at = full_at;
    return true;
}

#endif
