/* Whether a rank compresses its packets.
 *
 * A contribution with the flag NF_COMPRESS has its result compressed, and the flag returns in that
 * result to every rank. So one rank can decide for the job, and the others follow within a round
 * trip. Each bundle says what it holds, so nothing depends on their changing at the same block.
 *
 * Under `auto` that rank holds trials: it briefly runs the job the other way, and compares the
 * rates of its results. That finds the limit wherever it is: in a link, in any rank's processor,
 * or in an aggregator's. */
#ifndef NF_PROTO_COMPRESSION_H
#define NF_PROTO_COMPRESSION_H

#include "base/numbers.h"
#include "reduce/modes.h"

/* Results that were counted, and the time that they took. */
struct nf_rate_sample {
    uint64_t blocks;
    nf_time time;
};

struct nf_compression {
    bool enabled;
    bool leads;        /* It flags its contributions while it compresses, and follows nobody. */
    bool holds_trials; /* The remaining fields are for this. */
    bool in_trial;
    uint32_t wins;    /* How many trials in a row the other way has won. */
    nf_time interval; /* How long results are counted before the next trial. */
    nf_time last_at;  /* When the latest result came. */
    /* Blocks that were sent before this show the previous way, at least in part. */
    nf_time settled_at;
    struct nf_rate_sample sample;
    struct nf_rate_sample baseline; /* In a trial: the sample before it. */
    uint64_t trial_blocks; /* In a trial: all its results, also those from before it settled. */
};

/* What a lane knows of a result. */
struct nf_result_timing {
    bool flagged; /* It has NF_COMPRESS. */
    /* Its time shows the job's rate, and not the latency or a wait for a late rank. */
    bool counts;
    uint32_t window; /* The congestion window. */
    nf_time sent_at;
    nf_time now;
};

struct nf_compression nf_compression_start(enum nf_compress mode, uint32_t rank);

void nf_compression_on_result(struct nf_compression *compression,
                              const struct nf_result_timing *result);

#endif
