/* Congestion control. A rank has one congestion window: the number of blocks that it may have in
 * flight over all its lanes. One pacer spreads them over the round trip, and keeps them within any
 * rate limit.
 *
 * Each shard of a rank keeps its own estimate of that window, and uses only its lanes' part. */
#ifndef NF_PROTO_CONGESTION_H
#define NF_PROTO_CONGESTION_H

#include "base/numbers.h"
#include "proto/counters.h"
#include "proto/pacer.h"
#include "proto/rate_limit.h"

#include <stdbool.h>

#define NF_WEIGHT_FULL 1024

struct nf_congestion {
    uint32_t window;
    uint32_t min_window;
    uint32_t max_window; /* The limit that the grants and the socket buffers set. */
    /* Below this, the window doubles each round trip. Each reduction sets it. */
    uint32_t slow_start_threshold;
    uint32_t growth_credit; /* Progress towards the window's next block, above the threshold. */
    /* The job's weight out of NF_WEIGHT_FULL, if a controller sets one. Otherwise 0. */
    uint32_t weight;
    uint32_t fair_window; /* The most blocks in flight that the weight allows. */
    uint32_t growth;      /* Growth above the threshold, in hundredths of a block per round trip. */
    /* When the window was last reduced. Blocks sent before that cause no further reduction. */
    nf_time reduced_at;
    uint32_t floor; /* Further losses of those blocks take the window no lower than this. */
    /* The windows are stretched for a long path, so they alone do not bound the backlog. */
    bool is_long;
    bool has_many_lanes;
    uint32_t shards;  /* How many are sending. Each of this one's blocks stands for so many. */
    nf_time base_rtt; /* The round trip with empty queues, of the latest lane to report one. */
    struct nf_pacer pacer;
    struct nf_pacer probe_pacer;
    nf_time held_at; /* When the pacer last held a block back. */
    struct nf_rate_limit rate_limit;
    nf_time heard_at; /* When payload last reached the rank, on any lane. */
    struct nf_counters *counters;
};

/* `long_rtt` is the plan's. */
void nf_congestion_init(struct nf_congestion *congestion, uint32_t lanes, uint32_t max_window,
                        nf_time long_rtt, struct nf_counters *counters);

static inline uint32_t nf_congestion_window(const struct nf_congestion *congestion)
{
    return (uint32_t)nf_min(congestion->window, congestion->fair_window);
}

/* Whether the network has ever made the rank slow down. */
static inline bool nf_congestion_was_met(const struct nf_congestion *congestion)
{
    return congestion->reduced_at > 0 || congestion->rate_limit.interval > 0;
}

/* ---- Pacing ---- */

/* Returns the most blocks that should leave in one batch. */
uint32_t nf_congestion_batch(const struct nf_congestion *congestion);

/* Whether a block may be sent. If not, one may be at `pacer.next_at`. */
bool nf_congestion_may_send(struct nf_congestion *congestion, nf_time now);

void nf_congestion_on_send(struct nf_congestion *congestion, uint32_t blocks, nf_time now);

/* A probe can draw a copy of a result, so probes keep to the rate limit too. Returns whether one
 * may be sent, and then counts it as sent. If not, one may be at `probe_pacer.next_at`. */
bool nf_congestion_take_probe(struct nf_congestion *congestion, nf_time now);

/* ---- Signals ---- */

/* Reports a lane's smoothed round trip `rtt`, and its smallest sample `least`. */
void nf_congestion_on_rtt(struct nf_congestion *congestion, nf_time rtt, nf_time least,
                          nf_time now);

/* Reports that the rank starts to send after a pause, when no results pace its first burst. */
void nf_congestion_restart(struct nf_congestion *congestion);

/* Reports the result of a block sent at `sent_at`. `limited` says that the congestion window was
 * holding blocks back. */
void nf_congestion_on_result(struct nf_congestion *congestion, nf_time sent_at, bool limited);

/* Reports that a result has come from another machine. */
void nf_congestion_on_delivery(struct nf_congestion *congestion, nf_time now);

/* Reports that a block sent at `sent_at` met an ECN mark. */
void nf_congestion_on_ecn(struct nf_congestion *congestion, nf_time sent_at, nf_time now);

struct nf_loss {
    nf_time sent_at; /* Of the block. */
    nf_time rtt;     /* The current round trip. */
    nf_time least;   /* The smallest round trip. */
    bool is_local;   /* Its lane's results are no deliveries, so it says nothing of a policer. */
};

void nf_congestion_on_loss(struct nf_congestion *congestion, struct nf_loss loss, nf_time now);

#endif
