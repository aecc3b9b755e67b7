#include "planning/check/replay.h"

#define STEPS_MAX 20000000

static nf_uint128 whole_of(const struct nf_training *job)
{
    return (nf_uint128)job->bits * NF_SECOND;
}

struct nf_replay nf_replay_start(const struct nf_training *job)
{
    nf_uint128 end = job->arrival + (nf_uint128)job->compute * job->iterations;

    if (nf_training_sends(job))
        return (struct nf_replay){job->iterations, job->arrival + job->compute, whole_of(job)};
    return (struct nf_replay){end >= NF_HORIZON, end < NF_HORIZON ? (nf_time)end : NF_HORIZON};
}

static void run_steadily(struct nf_replay *replay, const struct nf_training *job, nf_time from,
                         nf_time until, uint64_t rate)
{
    while (replay->iterations > 0 && (from = nf_max(from, replay->ready)) < until) {
        nf_time end = from + nf_time_to_send(replay->left, rate);

        if (replay->watch)
            replay->watch(replay->context, from, nf_min(end, until));
        if (end > until) {
            replay->left -= (nf_uint128)(until - from) * rate;
            return;
        }
        nf_time period = job->compute + nf_time_to_send(whole_of(job), rate);
        uint64_t skipped =
            replay->watch ? 0 : nf_min(replay->iterations - 1, (until - end) / period);

        replay->iterations -= 1 + skipped;
        replay->ready = end + skipped * period + (replay->iterations > 0 ? job->compute : 0);
        replay->left = whole_of(job);
    }
}

/* Skips the periods in which the job only computes, or only sends. */
static nf_time skip_alike(struct nf_replay *replay, struct nf_time_window when, nf_time start,
                          uint64_t rate)
{
    nf_uint128 each = (nf_uint128)when.length * rate;

    if (replay->ready > start)
        return start + (replay->ready - start) / when.every * when.every;
    nf_uint128 filled = replay->watch ? 0 : (replay->left - 1) / each;
    uint64_t periods = filled < (when.until - start) / when.every
                           ? (uint64_t)filled
                           : (when.until - start) / when.every;
    replay->left -= periods * each;
    return start + periods * when.every;
}

/* Once the job starts a period in the same state as an earlier one, the periods between them
 * repeat, and are skipped. */
static bool run_periodically(struct nf_replay *replay, const struct nf_training *job,
                             struct nf_time_window when, uint64_t rate)
{
    struct nf_replay mark = {0};
    nf_time marked_at = 0;
    nf_time start = when.from;

    for (uint64_t step = 1; replay->iterations > 0 && start < when.until;
         step++, start += when.every) {
        start = skip_alike(replay, when, start, rate);
        nf_time wait = nf_max(replay->ready, start) - start;

        if (!replay->watch && start < when.until && mark.iterations > replay->iterations &&
            mark.left == replay->left && mark.ready == wait) {
            uint64_t gain = mark.iterations - replay->iterations;
            uint64_t laps =
                nf_min((replay->iterations - 1) / gain, (when.until - start) / (start - marked_at));

            replay->iterations -= laps * gain;
            start += laps * (start - marked_at);
            replay->ready = start + wait;
            mark.iterations = 0;
        } else if ((step & (step - 1)) == 0) {
            mark = (struct nf_replay){replay->iterations, wait, replay->left};
            marked_at = start;
        }
        if (step > STEPS_MAX)
            return false;
        run_steadily(replay, job, start, nf_min(start + when.length, when.until), rate);
    }
    return true;
}

bool nf_replay_run(struct nf_replay *replay, const struct nf_training *job,
                   struct nf_time_window when, uint64_t rate)
{
    if (rate == 0 || !nf_training_sends(job))
        return true;
    if (when.length < when.every)
        return run_periodically(replay, job, when, rate);
    run_steadily(replay, job, when.from, when.until, rate);
    return true;
}
