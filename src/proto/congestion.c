#include "proto/congestion.h"

#include "proto/plan.h"

#define INITIAL_WINDOW 32 /* In blocks. */
/* The smallest window, in blocks: in all, and for each lane. */
#define MIN_WINDOW 4
#define MIN_PER_LANE 2
#define KEPT_PERCENT 70 /* The deepest reduction keeps this much, as in CUBIC. */
/* Above the threshold, the window grows by between these two numbers of hundredths of a block per
 * round trip. */
#define GROWTH_MAX 200
#define GROWTH_MIN 25
/* Within those bounds, it grows by one block in this time. */
#define BLOCK_TIME (12 * NF_MILLISECOND)
/* With many lanes, doubling ends when blocks wait this long in queues. Each lane then has only a
 * few blocks in an operation, and a longer queue would delay the repair of its last ones. */
#define SLOW_START_DELAY (50 * NF_MILLISECOND)
/* No queue is expected to overflow with fewer of this rank's blocks in it. */
#define HARMLESS_BACKLOG 32
/* Without a backlog, the window also grows by up to one part in this many each round trip. */
#define IDLE_GROWTH_PARTS 8
#define FULL_BACKLOG 320 /* How many blocks a job of full weight may have in queues. */
/* The pace is a little above a window in a round trip, so that the window sets the rate. */
#define PACE_PERCENT 125
#define PACED_BURST 16  /* In blocks. A small operation is not spread out. */
#define LIMITED_BURST 2 /* The same under a rate limit, since a policer's bucket may be small. */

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
 * block a round trip. Jobs with weights stay quick, or their shares would settle too slowly.
 * Without a backlog the link is idle, and a long path may have room for thousands of blocks. So
 * the growth gains speed as it leaves the last cut behind. */
static uint32_t growth_at(const struct nf_congestion *congestion, nf_time rtt, nf_time least)
{
    uint64_t regained =
        congestion->window - nf_min(congestion->window, congestion->slow_start_threshold);

    if (excess_of(congestion, rtt, least) == 0)
        return GROWTH_MAX +
               100 * (uint32_t)nf_min(regained / 2, congestion->window / IDLE_GROWTH_PARTS);
    if (congestion->weight > 0)
        return GROWTH_MAX;
    return (uint32_t)nf_min(nf_max(100 * rtt / BLOCK_TIME, GROWTH_MIN), GROWTH_MAX);
}

void nf_congestion_init(struct nf_congestion *congestion, uint32_t lanes, uint32_t max_window,
                        nf_time long_rtt, struct nf_counters *counters)
{
    uint32_t min_window =
        (uint32_t)nf_min(nf_max((uint64_t)lanes * MIN_PER_LANE, MIN_WINDOW), max_window);

    *congestion = (struct nf_congestion){
        .window = (uint32_t)nf_min(nf_max(INITIAL_WINDOW, min_window), max_window),
        .min_window = min_window,
        .max_window = max_window,
        .slow_start_threshold = max_window,
        .fair_window = max_window,
        .growth = GROWTH_MAX,
        .is_long = long_rtt > 0,
        .has_many_lanes = lanes > NF_FEW_ROOTS,
        .shards = 1,
        .base_rtt = long_rtt,
        .counters = counters,
    };
}

/* ---- Pacing ---- */

static struct nf_pace limited_pace(const struct nf_congestion *congestion)
{
    return (struct nf_pace){congestion->rate_limit.interval, LIMITED_BURST};
}

/* The pace follows the round trip with empty queues, which holds no wait for a late rank. Where
 * that is within the pacer's slack, a whole window may leave at once. */
static struct nf_pace pace_of(const struct nf_congestion *congestion)
{
    nf_time interval =
        congestion->base_rtt * congestion->shards * 100 / PACE_PERCENT / congestion->window;

    return congestion->rate_limit.interval > interval ? limited_pace(congestion)
                                                      : (struct nf_pace){interval, PACED_BURST};
}

uint32_t nf_congestion_batch(const struct nf_congestion *congestion)
{
    struct nf_pace pace = pace_of(congestion);

    return (uint32_t)(nf_pace_credit(pace) / 2 / nf_max(pace.interval, 1));
}

bool nf_congestion_may_send(struct nf_congestion *congestion, nf_time now)
{
    if (now >= congestion->pacer.next_at)
        return true;
    if (pace_of(congestion).interval == congestion->rate_limit.interval)
        congestion->rate_limit.sample.held = true;
    else
        congestion->held_at = now;
    return false;
}

void nf_congestion_on_send(struct nf_congestion *congestion, uint32_t blocks, nf_time now)
{
    nf_pacer_charge(&congestion->pacer, pace_of(congestion), blocks, now);
}

bool nf_congestion_take_probe(struct nf_congestion *congestion, nf_time now)
{
    if (now < congestion->probe_pacer.next_at)
        return false;
    nf_pacer_charge(&congestion->probe_pacer, limited_pace(congestion), 1, now);
    return true;
}

/* ---- Signals ---- */

static void shrink_window(struct nf_congestion *congestion, uint64_t blocks)
{
    uint32_t room = congestion->window - (uint32_t)nf_min(congestion->window, congestion->floor);

    congestion->window -= (uint32_t)nf_min(blocks, room);
    congestion->slow_start_threshold = congestion->window;
}

/* Starts a reduction, which takes `excess` blocks from the window, within its bounds. */
static void reduce_window(struct nf_congestion *congestion, uint64_t excess, nf_time now)
{
    congestion->floor =
        (uint32_t)nf_max((uint64_t)congestion->window * KEPT_PERCENT / 100, congestion->min_window);
    shrink_window(congestion, excess);
    congestion->reduced_at = now;
    congestion->counters->backoffs++;
}

/* Jobs that share a queue get its rate in proportion to their blocks in it. So a limit on those
 * alone holds the weights, and costs nothing where there is no queue. */
static void follow_weight(struct nf_congestion *congestion, nf_time rtt, nf_time least)
{
    uint64_t backlog = FULL_BACKLOG * congestion->weight / NF_WEIGHT_FULL;
    uint64_t fair_window = congestion->weight > 0 && rtt > least ? backlog * rtt / (rtt - least)
                                                                 : congestion->max_window;

    congestion->fair_window =
        (uint32_t)nf_min(nf_max(fair_window, congestion->min_window), congestion->max_window);
}

/* On a long path the round trip shows a change of the window only much later. A limit that followed
 * each sample would swing, so the window is cut, and then waits for the effect. */
static void drain_backlog(struct nf_congestion *congestion, nf_time rtt, nf_time least, nf_time now)
{
    uint64_t allowed = FULL_BACKLOG * weight_of(congestion) / NF_WEIGHT_FULL;
    uint64_t excess = excess_of(congestion, rtt, least);

    if (excess > allowed + allowed / 4 && now >= congestion->reduced_at + 2 * rtt)
        reduce_window(congestion, excess - allowed, now);
}

/* The window has doubled once more since the blocks left that show the delay. */
static void end_slow_start(struct nf_congestion *congestion)
{
    if (congestion->window >= congestion->slow_start_threshold)
        return;
    congestion->window = congestion->slow_start_threshold =
        (uint32_t)nf_max(congestion->window / 2, congestion->min_window);
}

void nf_congestion_on_rtt(struct nf_congestion *congestion, nf_time rtt, nf_time least, nf_time now)
{
    if (congestion->is_long)
        drain_backlog(congestion, rtt, least, now);
    else
        follow_weight(congestion, rtt, least);
    if (congestion->has_many_lanes && rtt > least + nf_max(least, SLOW_START_DELAY))
        end_slow_start(congestion);
    congestion->growth = growth_at(congestion, rtt, least);
    congestion->base_rtt = least;
}

/* On a long path, the pacer spreads the first window out. */
void nf_congestion_restart(struct nf_congestion *congestion)
{
    if (!congestion->is_long)
        congestion->window = (uint32_t)nf_min(congestion->window, congestion->slow_start_threshold);
    congestion->rate_limit.last_at = 0;
}

/* A larger window is also a quicker pace, so it grows where only the pacer held blocks back. */
void nf_congestion_on_result(struct nf_congestion *congestion, nf_time sent_at, bool limited)
{
    if ((!limited && congestion->held_at < sent_at) ||
        congestion->window >= congestion->fair_window)
        return;
    /* Where loss sets the rates, they go with the square root of the growth. */
    congestion->growth_credit += (uint32_t)nf_divide_up(
        (uint64_t)congestion->growth * weight_of(congestion) * weight_of(congestion),
        (uint64_t)100 * NF_WEIGHT_FULL);
    if (congestion->window < congestion->slow_start_threshold ||
        congestion->growth_credit >= congestion->window * NF_WEIGHT_FULL) {
        congestion->growth_credit = 0;
        congestion->window =
            (uint32_t)nf_min(congestion->window + congestion->shards, congestion->fair_window);
    }
}

void nf_congestion_on_delivery(struct nf_congestion *congestion, nf_time now)
{
    nf_rate_limit_on_result(&congestion->rate_limit, congestion->base_rtt, now);
}

void nf_congestion_on_ecn(struct nf_congestion *congestion, nf_time sent_at, nf_time now)
{
    if (sent_at >= congestion->reduced_at)
        reduce_window(congestion, congestion->window, now);
}

/* Giving up queued blocks costs no throughput, so a loss by bad luck does no harm. Blocks that
 * overflowed the queue were too many as well, so each further loss takes one more. */
void nf_congestion_on_loss(struct nf_congestion *congestion, struct nf_loss loss, nf_time now)
{
    uint64_t excess = excess_of(congestion, loss.rtt, loss.least);

    if (!loss.is_local && (excess == 0 || congestion->window == congestion->min_window))
        nf_rate_limit_on_loss(&congestion->rate_limit, loss.sent_at, congestion->base_rtt, now);
    if (nf_rate_limit_is_far_off(&congestion->rate_limit))
        excess = congestion->window;
    if (excess > 0 && loss.sent_at >= congestion->reduced_at)
        reduce_window(congestion, excess, now);
    else if (excess > 0)
        shrink_window(congestion, congestion->shards);
}
