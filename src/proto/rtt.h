/* A lane's round trip, and the timers that follow from it. */
#ifndef NF_PROTO_RTT_H
#define NF_PROTO_RTT_H

#include "base/numbers.h"

struct nf_rtt {
    nf_time smooth;
    nf_time variation;
    nf_time least; /* the path with empty queues */
};

struct nf_rtt nf_rtt_start(nf_time first_sample);
void nf_rtt_sample(struct nf_rtt *rtt, nf_time sample);

/* How long to wait for any news after `silences` timeouts in a row, and at most `ceiling`. */
nf_time nf_rtt_timeout(const struct nf_rtt *rtt, unsigned timeouts, nf_time limit);

#endif
