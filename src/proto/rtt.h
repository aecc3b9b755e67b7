/* A lane's round-trip time, and the probe timeout that follows from it. */
#ifndef NF_PROTO_RTT_H
#define NF_PROTO_RTT_H

#include "base/numbers.h"

struct nf_rtt {
    nf_time smooth;
    nf_time variation;
    nf_time least; /* The smallest sample, which is the round trip with empty queues. */
    /* The least sample of the last whole period, which shows the queue that stands. */
    nf_time standing;
    nf_time period_least;
    nf_time period_ends_at;
};

struct nf_rtt nf_rtt_start(nf_time first_sample);
void nf_rtt_sample(struct nf_rtt *rtt, nf_time sample);

/* Returns how long to wait for an answer after `timeouts` timeouts in a row. It is at most
 * `limit`. */
nf_time nf_rtt_timeout(const struct nf_rtt *rtt, unsigned timeouts, nf_time limit);

/* A period lasts two of the least round trips. */
void nf_rtt_track_standing(struct nf_rtt *rtt, nf_time sample, nf_time now);

#endif
