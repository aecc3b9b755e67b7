/* Congestion control. A rank has one congestion window: the number of blocks that it may have in
 * flight over all its lanes. */
#ifndef NF_PROTO_CONGESTION_H
#define NF_PROTO_CONGESTION_H

#include "base/numbers.h"
#include "proto/counters.h"

#include <stdbool.h>

#define NF_WEIGHT_FULL 1024

struct nf_congestion {
    uint32_t window;
    uint32_t min_window;
    uint32_t max_window; /* The limit that the grants and the socket buffers set. */
    /* Below this, the window doubles each round trip. Each reduction sets it. */
    uint32_t slow_start_threshold;
    uint32_t growth_credit; /* Progress towards the window's next block, above the threshold. */
    uint32_t delivered;     /* Results and losses in the current sample of the loss rate. */
    uint32_t lost;
    /* The job's weight out of NF_WEIGHT_FULL, if a controller sets one. Otherwise 0. */
    uint32_t weight;
    uint32_t fair_window; /* The most blocks in flight that the weight allows. */
    uint32_t growth;      /* Growth above the threshold, in hundredths of a block per round trip. */
    /* When the window was last reduced. Blocks sent before that cause no further reduction. */
    nf_time reduced_at;
    struct nf_counters *counters;
};

void nf_congestion_init(struct nf_congestion *congestion, uint32_t lanes, uint32_t max_window,
                        struct nf_counters *counters);

static inline uint32_t nf_congestion_window(const struct nf_congestion *congestion)
{
    return (uint32_t)nf_min(congestion->window, congestion->fair_window);
}

/* Reports a lane's smoothed round trip `rtt`, and its smallest sample `least`. */
void nf_congestion_on_rtt(struct nf_congestion *congestion, nf_time rtt, nf_time least);

/* Reports that the rank starts to send after a pause, when no results pace its first burst. */
void nf_congestion_restart(struct nf_congestion *congestion);

/* Reports a result. `limited` says that the congestion window was holding blocks back. */
void nf_congestion_on_result(struct nf_congestion *congestion, bool limited);

/* Reports that a block sent at `sent_at` met an ECN mark. */
void nf_congestion_on_ecn(struct nf_congestion *congestion, nf_time sent_at, nf_time now);

/* Reports the loss of a block sent at `sent_at`. `rtt` is the current round trip, and `least` the
 * smallest. */
void nf_congestion_on_loss(struct nf_congestion *congestion, nf_time sent_at, nf_time rtt,
                           nf_time least, nf_time now);

#endif
