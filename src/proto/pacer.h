/* Spaces packets out in time: a token bucket, kept as the moment at which it next has a token. */
#ifndef NF_PROTO_PACER_H
#define NF_PROTO_PACER_H

#include "base/numbers.h"

/* Timers fire up to a millisecond late, so a pacer lets a sender catch up on this much time. */
#define NF_PACER_SLACK (2 * NF_MILLISECOND)

struct nf_pace {
    nf_time interval; /* Between two packets. 0 is no limit. */
    uint32_t burst;   /* So many packets may go at once after a pause, however long the interval. */
};

/* Zero is a pacer that has sent nothing. */
struct nf_pacer {
    nf_time next_at; /* Nothing may be sent before this. */
};

/* Returns how much unused time a sender may make up for. */
static inline nf_time nf_pace_credit(struct nf_pace pace)
{
    return nf_max(NF_PACER_SLACK, pace.burst * pace.interval);
}

static inline void nf_pacer_charge(struct nf_pacer *pacer, struct nf_pace pace, uint32_t packets,
                                   nf_time now)
{
    nf_time earliest = now - nf_min(now, nf_pace_credit(pace));

    pacer->next_at = nf_max(pacer->next_at, earliest) + packets * pace.interval;
}

#endif
