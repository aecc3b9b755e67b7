#include "session/attempt.h"

#include <math.h>

/* The most by which the starts of one attempt's workers are taken to differ. */
#define START_SPREAD (2 * NF_SECOND)

double nf_arrival_lag_seconds(const struct nf_arrival *worker, const struct nf_arrival *other)
{
    return nf_seconds(worker->arrived_at) - nf_seconds(worker->attempt.age) -
           (nf_seconds(other->arrived_at) - nf_seconds(other->attempt.age));
}

/* Equal counts need a far longer lag, because under a static rendezvous each agent restarts its
 * workers when they fail, without waiting for the other agents. */
bool nf_arrival_outdates(const struct nf_arrival *worker, const struct nf_arrival *other,
                         nf_time timeout)
{
    const struct nf_attempt *ours = &worker->attempt;
    const struct nf_attempt *theirs = &other->attempt;
    double lag = nf_arrival_lag_seconds(worker, other);
    double longest_lag = nf_seconds(nf_max(timeout, START_SPREAD));

    if (!ours->known || !theirs->known || lag < -longest_lag)
        return false;
    if (lag > longest_lag)
        return true;
    return ours->restarts > theirs->restarts &&
           (lag > nf_seconds(START_SPREAD) || worker->rank == other->rank ||
            (ours->agent == theirs->agent && ours->agent != NF_NO_AGENT));
}

/* Where the counts or the starts differ, one worker may be from an earlier attempt. Its replacement
 * then starts within the spread. */
nf_time nf_arrivals_settled_at(const struct nf_arrival *workers, uint32_t count)
{
    nf_time settled_at = 0;
    bool mixed = false;

    for (const struct nf_arrival *worker = workers; worker < workers + count; worker++) {
        double lag = nf_arrival_lag_seconds(worker, workers);

        mixed |= worker->attempt.restarts != workers->attempt.restarts;
        mixed |= worker->attempt.known && fabs(lag) > nf_seconds(START_SPREAD);
        if (worker->attempt.age < START_SPREAD)
            settled_at =
                nf_max(settled_at, worker->arrived_at + START_SPREAD - worker->attempt.age);
    }
    return mixed ? settled_at : 0;
}
