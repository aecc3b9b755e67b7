/* The names of a verdict's causes, as JSON, metrics and Python show them. */
#ifndef NF_SESSION_CAUSES_H
#define NF_SESSION_CAUSES_H

#include "base/numbers.h"

#include <netfold/netfold.h>

#define NF_CAUSE_COUNT (NETFOLD_CAUSE_STALL + 1)

static inline const char *nf_cause_name(netfold_cause cause)
{
    static const char *const names[NF_CAUSE_COUNT] = {
        [NETFOLD_CAUSE_IDLE] = "idle",
        [NETFOLD_CAUSE_LINK_LIMIT] = "link_limit",
        [NETFOLD_CAUSE_LATENCY] = "latency",
        [NETFOLD_CAUSE_PROCESSOR] = "processor",
        [NETFOLD_CAUSE_AGGREGATOR] = "aggregator",
        [NETFOLD_CAUSE_SLOW_LINK] = "slow_link",
        [NETFOLD_CAUSE_LOSS] = "loss",
        [NETFOLD_CAUSE_LATE_RANK] = "late_rank",
        [NETFOLD_CAUSE_STALL] = "stall",
    };

    return names[cause];
}

#endif
