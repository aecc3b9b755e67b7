/* Finds the rate of a policer, which drops what exceeds its rate and queues nothing.
 *
 * A window cannot do that: on a short path, even a few blocks a round trip are too many. So when
 * much is lost without a queue, the rank sends no faster than its results came meanwhile. The limit
 * then rises ever more quickly, until blocks are lost again. */
#ifndef NF_PROTO_RATE_LIMIT_H
#define NF_PROTO_RATE_LIMIT_H

#include "base/numbers.h"

/* Zero is no limit. */
struct nf_rate_limit {
    nf_time interval; /* The least time between two blocks, or 0. */
    nf_time cut_at;   /* Blocks that were sent before this say nothing of the limit. */
    uint32_t cuts;    /* How many samples in a row have lost too much. */
    uint32_t step;    /* How much the next sample without such loss raises the limit. */
    /* The blocks lost for 1,024 results, if that loss has proved not to depend on the rate. */
    uint32_t random_loss;
    nf_time last_at; /* When the latest result or loss was reported, or 0 after a pause. */
    /* A sample starts afresh at its first loss, when the policer's bucket is empty. */
    struct nf_loss_sample {
        nf_time time;
        uint32_t delivered;
        uint32_t lost;
        bool held; /* The limit has held a block back. */
    } sample;
};

/* Reports a result on a path whose round trip is `rtt`. */
void nf_rate_limit_on_result(struct nf_rate_limit *limit, nf_time rtt, nf_time now);

/* Reports the loss of a block that met no queue, or none that a smaller window would drain. */
void nf_rate_limit_on_loss(struct nf_rate_limit *limit, nf_time sent_at, nf_time rtt, nf_time now);

/* Whether a third of the current sample is lost, which is too much to wait for its end. */
bool nf_rate_limit_is_far_off(const struct nf_rate_limit *limit);

#endif
