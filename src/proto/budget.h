/* A rank's congestion budget: the blocks that it may have in flight over all its lanes. */
#ifndef NF_PROTO_BUDGET_H
#define NF_PROTO_BUDGET_H

#include "base/numbers.h"
#include "proto/counters.h"

#include <stdbool.h>

#define NF_WEIGHT_FULL 1024

struct nf_budget {
    uint32_t blocks;
    uint32_t floor;
    uint32_t ceiling;   /* what the grants and the socket buffers allow */
    uint32_t threshold; /* below it the budget doubles each round trip; the last cut sets it */
    uint32_t earned;    /* progress towards the next block above the threshold */
    uint32_t delivered; /* results, and losses, in the current sample of the loss rate */
    uint32_t lost;
    uint32_t weight; /* of NF_WEIGHT_FULL, where a controller shares out the links; or 0 */
    uint32_t fair;   /* the most blocks in flight that the weight allows */
    uint32_t growth; /* hundredths of a block a round trip, above the threshold */
    nf_time cut_at;  /* news about blocks sent before this has been acted on */
    struct nf_counters *counters;
};

void nf_budget_init(struct nf_budget *budget, uint32_t lanes, uint32_t ceiling,
                    struct nf_counters *counters);

static inline uint32_t nf_budget_allowed(const struct nf_budget *budget)
{
    return (uint32_t)nf_min(budget->blocks, budget->fair);
}

/* A lane's round trip is now `rtt`, and at best `least`. */
void nf_budget_delayed(struct nf_budget *budget, nf_time rtt, nf_time least);

/* The rank starts to send after a pause, so no returning results pace its first burst. */
void nf_budget_restart(struct nf_budget *budget);

/* A result arrived. `limited` says that the budget was holding blocks back. */
void nf_budget_delivered(struct nf_budget *budget, bool limited);

/* A block sent at `sent_at` met an ECN mark. */
void nf_budget_marked(struct nf_budget *budget, nf_time sent_at, nf_time now);

/* A block sent at `sent_at` was lost, on a path whose round trip is `rtt` and at best `least`. */
void nf_budget_lost(struct nf_budget *budget, nf_time sent_at, nf_time rtt, nf_time least,
                    nf_time now);

#endif
