#include "plan/shards.h"

uint32_t nf_plan_round_flows(const struct nf_plan *plan, uint32_t flows, uint32_t ports)
{
    uint32_t threads = nf_plan_threads(plan);

    if (threads == 1)
        return flows;
    return threads * (uint32_t)nf_min(nf_divide_up(flows, threads), ports / threads);
}

/* A tree with a flow for each thread starts at the first. The others take turns. */
static uint32_t shard_of(const struct nf_plan *plan, uint32_t lane)
{
    uint32_t flow = plan->lanes[lane].flow;
    uint32_t last = lane - flow + plan->threads - 1;
    bool is_wide = last < plan->lane_count && plan->lanes[last].flow == plan->threads - 1;

    return (is_wide ? flow : lane) % plan->threads;
}

static uint32_t first_lane_of(const struct nf_plan *plan, const struct nf_plan_set *set)
{
    uint32_t lane = 0;

    while (lane + 1 < plan->lane_count && set->shares[lane] == 0)
        lane++;
    return lane;
}

void nf_plan_deal_lanes(struct nf_plan *plan)
{
    if (plan->threads <= 1)
        return;
    for (uint32_t lane = 0; lane < plan->lane_count; lane++)
        plan->lanes[lane].shard = shard_of(plan, lane);
    for (const struct nf_plan_set *set = plan->sets; set < plan->sets + plan->set_count; set++)
        plan->lanes[first_lane_of(plan, set)].shard = 0;
    plan->further_lanes = 0;
    for (uint32_t lane = 0; lane < plan->lane_count; lane++)
        plan->further_lanes |= (uint64_t)(plan->lanes[lane].shard > 0) << lane;
}
