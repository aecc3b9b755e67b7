#include "proto/congestion.h"

#define INITIAL_WINDOW 32 /* In blocks. */
#define MIN_PER_LANE 4    /* The smallest window, in blocks for each lane. */
#define KEPT_PERCENT 70   /* The deepest reduction keeps this much, as in CUBIC. */
/* Above the threshold, the window grows by between these two numbers of hundredths of a block per
 * round trip. */
#define GROWTH_MAX 200
#define GROWTH_MIN 25
/* Within those bounds, it grows by one block in this time. */
#define BLOCK_TIME (12 * NF_MILLISECOND)
/* No queue is expected to overflow with fewer of this rank's blocks in it. */
#define HARMLESS_BACKLOG 32
/* Losing more than one window in this many counts as congestion whatever the delay, because
 * policers and full socket buffers drop without queueing. */
#define WINDOWS_IN_SAMPLE 8
#define FULL_BACKLOG 320 /* How many blocks a job of full weight may have in queues. */

static uint32_t weight_of(const struct nf_congestion *congestion)
{
    return congestion->weight > 0 ? congestion->weight : NF_WEIGHT_FULL;
}

/* Estimates by Little's law how many blocks stand in a queue, beyond the harmless ones. */
static uint64_t excess_of(const struct nf_congestion *congestion, nf_time rtt, nf_time least)
{
    uint64_t backlog = rtt > least ? congestion->window * (rtt - least) / rtt : 0;
    uint64_t harmless = HARMLESS_BACKLOG * weight_of(congestion) / NF_WEIGHT_FULL;

    return backlog > harmless ? backlog - harmless : 0;
}

/* With a backlog, growing only takes from other flows, and in a short queue CUBIC grows by half a
 * block a round trip. Jobs with weights stay quick, or their shares would settle too slowly. */
static uint32_t growth_at(const struct nf_congestion *congestion, nf_time rtt, nf_time least)
{
    if (congestion->weight > 0 || excess_of(congestion, rtt, least) == 0)
        return GROWTH_MAX;
    return (uint32_t)nf_min(nf_max(100 * rtt / BLOCK_TIME, GROWTH_MIN), GROWTH_MAX);
}

void nf_congestion_init(struct nf_congestion *congestion, uint32_t lanes, uint32_t max_window,
                        struct nf_counters *counters)
{
    uint32_t min_window = (uint32_t)nf_min((uint64_t)lanes * MIN_PER_LANE, max_window);

    *congestion = (struct nf_congestion){
        .window = (uint32_t)nf_min(nf_max(INITIAL_WINDOW, min_window), max_window),
        .min_window = min_window,
        .max_window = max_window,
        .slow_start_threshold = max_window,
        .fair_window = max_window,
        .growth = GROWTH_MAX,
        .counters = counters,
    };
}

/* Jobs that share a queue get its rate in proportion to their blocks in it. So a limit on those
 * alone holds the weights, and costs nothing where there is no queue. */
void nf_congestion_on_rtt(struct nf_congestion *congestion, nf_time rtt, nf_time least)
{
    uint64_t backlog = FULL_BACKLOG * congestion->weight / NF_WEIGHT_FULL;
    uint64_t fair_window = congestion->weight > 0 && rtt > least ? backlog * rtt / (rtt - least)
                                                                 : congestion->max_window;

    congestion->fair_window =
        (uint32_t)nf_min(nf_max(fair_window, congestion->min_window), congestion->max_window);
    congestion->growth = growth_at(congestion, rtt, least);
}

void nf_congestion_restart(struct nf_congestion *congestion)
{
    congestion->window = (uint32_t)nf_min(congestion->window, congestion->slow_start_threshold);
}

void nf_congestion_on_result(struct nf_congestion *congestion, bool limited)
{
    if (++congestion->delivered >= WINDOWS_IN_SAMPLE * nf_max(congestion->window, INITIAL_WINDOW))
        congestion->delivered = congestion->lost = 0;
    if (!limited || congestion->window >= congestion->fair_window)
        return;
    /* Where loss sets the rates, they go with the square root of the growth. */
    congestion->growth_credit += (uint32_t)nf_divide_up(
        (uint64_t)congestion->growth * weight_of(congestion) * weight_of(congestion),
        (uint64_t)100 * NF_WEIGHT_FULL);
    if (congestion->window < congestion->slow_start_threshold ||
        congestion->growth_credit >= congestion->window * NF_WEIGHT_FULL) {
        congestion->growth_credit = 0;
        congestion->window++;
    }
}

/* Shrinks the window by `excess` blocks, within its bounds. */
static void reduce_window(struct nf_congestion *congestion, uint64_t excess, nf_time now)
{
    uint64_t deepest = nf_divide_up((uint64_t)congestion->window * (100 - KEPT_PERCENT), 100);

    congestion->window =
        (uint32_t)nf_max(congestion->window - nf_min(excess, deepest), congestion->min_window);
    congestion->slow_start_threshold = congestion->window;
    congestion->reduced_at = now;
    congestion->counters->backoffs++;
}

void nf_congestion_on_ecn(struct nf_congestion *congestion, nf_time sent_at, nf_time now)
{
    if (sent_at >= congestion->reduced_at)
        reduce_window(congestion, congestion->window, now);
}

void nf_congestion_on_loss(struct nf_congestion *congestion, nf_time sent_at, nf_time rtt,
                           nf_time least, nf_time now)
{
    if (sent_at < congestion->reduced_at)
        return;
    if (++congestion->lost > nf_max(congestion->window, INITIAL_WINDOW)) {
        congestion->delivered = congestion->lost = 0;
        reduce_window(congestion, congestion->window, now);
        return;
    }
    /* Giving up queued blocks costs no throughput, so a loss by bad luck does no harm. */
    uint64_t excess = excess_of(congestion, rtt, least);
    if (excess > 0)
        reduce_window(congestion, excess, now);
}
