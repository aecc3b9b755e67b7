/* A rank's congestion budget: the blocks that it may have in flight over all its lanes. */
#ifndef NF_PROTO_CONGESTION_H
#define NF_PROTO_CONGESTION_H

#include "base/numbers.h"
#include "proto/counters.h"

#include <stdbool.h>

#define NF_WEIGHT_FULL 1024

struct nf_congestion {
    uint32_t window;
    uint32_t min_window;
    uint32_t max_window;           /* what the grants and the socket buffers allow */
    uint32_t slow_start_threshold; /* below it the budget doubles each round trip; the last cut sets
                                      it */
    uint32_t growth_credit;        /* progress towards the next block above the threshold */
    uint32_t delivered;            /* results, and losses, in the current sample of the loss rate */
    uint32_t lost;
    uint32_t weight;      /* of NF_WEIGHT_FULL, where a controller shares out the links; or 0 */
    uint32_t fair_window; /* the most blocks in flight that the weight allows */
    uint32_t growth;      /* hundredths of a block a round trip, above the threshold */
    nf_time reduced_at;   /* news about blocks sent before this has been acted on */
    struct nf_counters *counters;
};

void nf_congestion_init(struct nf_congestion *congestion, uint32_t lanes, uint32_t max_window,
                        struct nf_counters *counters);

static inline uint32_t nf_congestion_window(const struct nf_congestion *congestion)
{
    return (uint32_t)nf_min(congestion->window, congestion->fair_window);
}

/* A lane's round trip is now `rtt`, and at best `least`. */
void nf_congestion_on_rtt(struct nf_congestion *congestion, nf_time rtt, nf_time least);

/* The rank starts to send after a pause, so no returning results pace its first burst. */
void nf_congestion_restart(struct nf_congestion *congestion);

/* A result arrived. `limited` says that the budget was holding blocks back. */
void nf_congestion_on_result(struct nf_congestion *congestion, bool limited);

/* A block sent at `sent_at` met an ECN mark. */
void nf_congestion_on_ecn(struct nf_congestion *congestion, nf_time sent_at, nf_time now);

/* A block sent at `sent_at` was lost, on a path whose round trip is `rtt` and at best `least`. */
void nf_congestion_on_loss(struct nf_congestion *congestion, nf_time sent_at, nf_time rtt,
                           nf_time least, nf_time now);

#endif
