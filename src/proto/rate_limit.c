#include "proto/rate_limit.h"

/* A sample has at least so many blocks, and lasts at least this long beyond two round trips. */
#define SAMPLE_BLOCKS_MIN 32
#define SAMPLE_TIME_MIN (10 * NF_MILLISECOND)
/* Without much loss, it ends after this long beyond them, if it has not had all its results. */
#define SAMPLE_TIME_MAX (100 * NF_MILLISECOND)
/* A longer wait for a result, beyond a round trip, is a wait for a late rank. */
#define WAIT_MAX (20 * NF_MILLISECOND)

#define FAR_OFF_LOSSES 64 /* More than one batch. */

#define CUT_PARTS 16   /* A cut goes one part in this many below the rate that got through. */
#define STEP_PARTS 128 /* A step of 1 raises the limit by one part in this many. */
#define FIRST_STEP 12  /* The first rate is a rough one, so the limit leaves it quickly. */
/* Loss that outlasts so many cuts does not depend on the rate, and the limit is lifted. That does
 * not hold where most blocks are lost. */
#define CUTS_MAX 4
#define LOSS_SCALE 1024
#define INTERVAL_MAX (20 * NF_MILLISECOND)
#define INTERVAL_MIN 100 /* In nanoseconds. No rank is as quick, so the limit is lifted. */

/* Too much loss is at least `lost` blocks, and more than one for each `results_per_loss`. */
struct threshold {
    uint32_t lost;
    uint32_t results_per_loss;
};

/* A few batches that are lost by bad luck must not set a limit. */
static struct threshold threshold_of(const struct nf_rate_limit *limit)
{
    return limit->interval > 0 ? (struct threshold){16, 16} : (struct threshold){128, 8};
}

static uint32_t loss_of(const struct nf_loss_sample *sample)
{
    return (uint32_t)nf_min((uint64_t)sample->lost * LOSS_SCALE / (sample->delivered + 1),
                            LOSS_SCALE);
}

/* Random loss must not set the limit again. Each rank would find the rate of the slowest, and cut a
 * little below it, until the job crawls. */
static bool is_lossy(const struct nf_rate_limit *limit)
{
    const struct nf_loss_sample *sample = &limit->sample;
    uint64_t excused = 2 * (uint64_t)limit->random_loss * sample->delivered / LOSS_SCALE;

    return (sample->lost - nf_min(excused, sample->lost)) * threshold_of(limit).results_per_loss >
           sample->delivered;
}

static void cut(struct nf_rate_limit *limit, nf_time now)
{
    const struct nf_loss_sample *sample = &limit->sample;
    nf_time interval = sample->time / nf_max(sample->delivered, SAMPLE_BLOCKS_MIN / 4);
    /* Results also wait for other ranks' repairs, so a cut goes no deeper than the loss explains.
     */
    nf_time most =
        limit->interval * nf_min(sample->lost, sample->delivered + 1) / (sample->delivered + 1);

    if (limit->interval > 0)
        interval = nf_min(nf_max(interval, limit->interval), limit->interval + most);
    limit->step = limit->interval > 0 ? 1 : FIRST_STEP;
    limit->cuts = limit->interval > 0 && sample->lost < sample->delivered ? limit->cuts + 1 : 1;
    limit->interval =
        limit->cuts > CUTS_MAX ? 0 : nf_min(interval + interval / CUT_PARTS, INTERVAL_MAX);
    limit->random_loss = limit->cuts > CUTS_MAX ? loss_of(sample) : limit->random_loss;
    limit->cut_at = now;
}

static void relax(struct nf_rate_limit *limit)
{
    limit->cuts = 0;
    if (limit->random_loss > 0)
        limit->random_loss = (7 * limit->random_loss + loss_of(&limit->sample)) / 8;
    if (limit->sample.held)
        limit->interval = limit->interval * STEP_PARTS / (STEP_PARTS + limit->step++);
    if (limit->interval < INTERVAL_MIN)
        limit->interval = 0;
}

/* Adds the time since the last report to the sample, and acts on the sample if it has ended. */
static void advance(struct nf_rate_limit *limit, nf_time rtt, nf_time now)
{
    struct nf_loss_sample *sample = &limit->sample;
    struct threshold threshold = threshold_of(limit);

    sample->time += limit->last_at > 0 ? nf_min(now - limit->last_at, rtt + WAIT_MAX) : 0;
    limit->last_at = now;
    if (sample->delivered + sample->lost < SAMPLE_BLOCKS_MIN ||
        sample->time < 2 * rtt + SAMPLE_TIME_MIN)
        return;
    if (is_lossy(limit) && sample->lost >= threshold.lost)
        cut(limit, now);
    else if (sample->delivered >= threshold.lost * threshold.results_per_loss ||
             (!is_lossy(limit) && sample->time >= 2 * rtt + SAMPLE_TIME_MAX))
        relax(limit);
    else
        return;
    *sample = (struct nf_loss_sample){0};
}

void nf_rate_limit_on_result(struct nf_rate_limit *limit, nf_time rtt, nf_time now)
{
    limit->sample.delivered++;
    advance(limit, rtt, now);
}

void nf_rate_limit_on_loss(struct nf_rate_limit *limit, nf_time sent_at, nf_time rtt, nf_time now)
{
    if (sent_at < limit->cut_at)
        return;
    if (limit->sample.lost == 0) {
        limit->sample = (struct nf_loss_sample){.held = limit->sample.held};
        limit->last_at = now;
    }
    limit->sample.lost++;
    advance(limit, rtt, now);
}

bool nf_rate_limit_is_far_off(const struct nf_rate_limit *limit)
{
    return limit->sample.lost >= FAR_OFF_LOSSES && limit->sample.lost > limit->sample.delivered / 2;
}
