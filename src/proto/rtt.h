/* A lane's round-trip time, and the probe timeout that follows from it. */
#ifndef NF_PROTO_RTT_H
#define NF_PROTO_RTT_H

#include "base/numbers.h"

struct nf_rtt {
    nf_time smooth;
    nf_time variation;
    nf_time least; /* The smallest sample, which is the round trip with empty queues. */
};

struct nf_rtt nf_rtt_start(nf_time first_sample);
void nf_rtt_sample(struct nf_rtt *rtt, nf_time sample);

/* Returns how long to wait for an answer after `timeouts` timeouts in a row. It is at most
 * `limit`. */
nf_time nf_rtt_timeout(const struct nf_rtt *rtt, unsigned timeouts, nf_time limit);

#endif
