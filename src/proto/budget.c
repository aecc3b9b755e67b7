#include "proto/budget.h"

#define INITIAL 32      /* blocks */
#define FLOOR_A_LANE 4  /* blocks */
#define KEPT_PERCENT 70 /* the deepest cut, as in CUBIC */
/* Above the threshold, the budget grows by so many hundredths of a block in a round trip. */
#define GROWTH_MAX 200
#define GROWTH_MIN 25
#define BLOCK_TIME (12 * NF_MILLISECOND) /* between those bounds, one block in this time */
/* No queue is expected to overflow with fewer of this rank's blocks in it. */
#define HARMLESS_BACKLOG 32
/* Losing more than one budget in this many is congestion, whatever the delay: policers and full
 * socket buffers drop without queueing. */
#define SAMPLE_BUDGETS 8
#define FULL_BACKLOG 320 /* blocks in queues, for the full weight */

static uint32_t weight_of(const struct nf_budget *budget)
{
    return budget->weight > 0 ? budget->weight : NF_WEIGHT_FULL;
}

/* By Little's law, so many of the blocks in flight stand in a queue, beyond the harmless ones. */
static uint64_t excess_of(const struct nf_budget *budget, nf_time rtt, nf_time least)
{
    uint64_t backlog = rtt > least ? budget->blocks * (rtt - least) / rtt : 0;
    uint64_t harmless = HARMLESS_BACKLOG * weight_of(budget) / NF_WEIGHT_FULL;

    return backlog > harmless ? backlog - harmless : 0;
}

/* With a backlog, growing only takes from other flows, and in a short queue CUBIC grows by half a
 * block a round trip. Jobs with weights stay quick, or their shares would settle too slowly. */
static uint32_t growth_at(const struct nf_budget *budget, nf_time rtt, nf_time least)
{
    if (budget->weight > 0 || excess_of(budget, rtt, least) == 0)
        return GROWTH_MAX;
    return (uint32_t)nf_min(nf_max(100 * rtt / BLOCK_TIME, GROWTH_MIN), GROWTH_MAX);
}

void nf_budget_init(struct nf_budget *budget, uint32_t lanes, uint32_t ceiling,
                    struct nf_counters *counters)
{
    uint32_t floor = (uint32_t)nf_min((uint64_t)lanes * FLOOR_A_LANE, ceiling);

    *budget = (struct nf_budget){
        .blocks = (uint32_t)nf_min(nf_max(INITIAL, floor), ceiling),
        .floor = floor,
        .ceiling = ceiling,
        .threshold = ceiling,
        .fair = ceiling,
        .growth = GROWTH_MAX,
        .counters = counters,
    };
}

/* Jobs that share a queue get its rate in proportion to their blocks in it. So a limit on those
 * alone holds the weights, and costs nothing where there is no queue. */
void nf_budget_delayed(struct nf_budget *budget, nf_time rtt, nf_time least)
{
    uint64_t backlog = FULL_BACKLOG * budget->weight / NF_WEIGHT_FULL;
    uint64_t fair =
        budget->weight > 0 && rtt > least ? backlog * rtt / (rtt - least) : budget->ceiling;

    budget->fair = (uint32_t)nf_min(nf_max(fair, budget->floor), budget->ceiling);
    budget->growth = growth_at(budget, rtt, least);
}

void nf_budget_restart(struct nf_budget *budget)
{
    budget->blocks = (uint32_t)nf_min(budget->blocks, budget->threshold);
}

void nf_budget_delivered(struct nf_budget *budget, bool limited)
{
    if (++budget->delivered >= SAMPLE_BUDGETS * nf_max(budget->blocks, INITIAL))
        budget->delivered = budget->lost = 0;
    if (!limited || budget->blocks >= budget->fair)
        return;
    /* Where loss sets the rates, they go with the square root of the growth. */
    budget->earned +=
        (uint32_t)nf_divide_up((uint64_t)budget->growth * weight_of(budget) * weight_of(budget),
                               (uint64_t)100 * NF_WEIGHT_FULL);
    if (budget->blocks < budget->threshold || budget->earned >= budget->blocks * NF_WEIGHT_FULL) {
        budget->earned = 0;
        budget->blocks++;
    }
}

/* Gives up `excess` blocks, within bounds. */
static void cut(struct nf_budget *budget, uint64_t excess, nf_time now)
{
    uint64_t deepest = nf_divide_up((uint64_t)budget->blocks * (100 - KEPT_PERCENT), 100);

    budget->blocks = (uint32_t)nf_max(budget->blocks - nf_min(excess, deepest), budget->floor);
    budget->threshold = budget->blocks;
    budget->cut_at = now;
    budget->counters->backoffs++;
}

void nf_budget_marked(struct nf_budget *budget, nf_time sent_at, nf_time now)
{
    if (sent_at >= budget->cut_at)
        cut(budget, budget->blocks, now);
}

void nf_budget_lost(struct nf_budget *budget, nf_time sent_at, nf_time rtt, nf_time least,
                    nf_time now)
{
    if (sent_at < budget->cut_at)
        return;
    if (++budget->lost > nf_max(budget->blocks, INITIAL)) {
        budget->delivered = budget->lost = 0;
        cut(budget, budget->blocks, now);
        return;
    }
    /* Giving up queued blocks costs no throughput, so a loss by bad luck does no harm. */
    uint64_t excess = excess_of(budget, rtt, least);
    if (excess > 0)
        cut(budget, excess, now);
}
