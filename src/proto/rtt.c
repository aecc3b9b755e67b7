#include "proto/rtt.h"

/* Below this, a timer mostly measures the scheduler. */
#define SLACK_MIN NF_MILLISECOND
#define DOUBLINGS_MAX 16

struct nf_rtt nf_rtt_start(nf_time first_sample)
{
    return (struct nf_rtt){first_sample, first_sample / 2, first_sample};
}

/* The gains are those of RFC 6298. */
void nf_rtt_sample(struct nf_rtt *rtt, nf_time sample)
{
    nf_time deviation = nf_max(sample, rtt->smooth) - nf_min(sample, rtt->smooth);

    rtt->variation = (3 * rtt->variation + deviation) / 4;
    rtt->smooth = (7 * rtt->smooth + sample) / 8;
    rtt->least = nf_min(rtt->least, sample);
}

nf_time nf_rtt_timeout(const struct nf_rtt *rtt, unsigned timeouts, nf_time limit)
{
    nf_time first = nf_min(rtt->smooth + nf_max(4 * rtt->variation, SLACK_MIN), limit);

    return nf_min(first << nf_min(timeouts, DOUBLINGS_MAX), limit);
}

void nf_rtt_track_standing(struct nf_rtt *rtt, nf_time sample, nf_time now)
{
    if (now >= rtt->period_ends_at) {
        rtt->standing = rtt->period_least > 0 ? rtt->period_least : sample;
        rtt->period_least = sample;
        rtt->period_ends_at = now + 2 * rtt->least;
    }
    rtt->period_least = nf_min(rtt->period_least, sample);
    rtt->standing = nf_min(rtt->standing, sample);
}
