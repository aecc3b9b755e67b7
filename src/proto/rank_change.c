#include "proto/rank_parts.h"

#include <stdlib.h>

void nf_rank_set_weight(struct nf_rank *rank, uint32_t weight)
{
    rank->budget.weight = weight;
}

/* ---- Failover ---- */

uint64_t nf_rank_offloaded_lanes(const struct nf_rank *rank)
{
    uint64_t lanes = 0;

    for (uint32_t i = 0; i < rank->plan.lane_count; i++)
        lanes |= (uint64_t)rank->lanes[i].offloaded << i;
    return lanes;
}

uint64_t nf_rank_silent_lanes(const struct nf_rank *rank)
{
    return rank->silent_lanes;
}

size_t nf_rank_holdings_size(const struct nf_rank *rank, uint64_t lanes)
{
    size_t size = 0;

    for (; lanes; lanes &= lanes - 1)
        size += nf_lane_holdings_size(rank->lanes[__builtin_ctzll(lanes)].window);
    return size;
}

/* A rank that has failed no longer has its buffers. */
void nf_rank_fence(struct nf_rank *rank, uint64_t lanes, uint8_t *holdings)
{
    rank->silent_lanes &= ~lanes;
    for (; lanes && !nf_rank_error(rank); lanes &= lanes - 1) {
        struct nf_lane *lane = &rank->lanes[__builtin_ctzll(lanes)];

        nf_lane_fence(lane, holdings);
        holdings += nf_lane_holdings_size(lane->window);
    }
}

static bool take_stand_in(struct nf_rank *rank, uint32_t lane)
{
    struct nf_plan *plan = &rank->plan;
    uint32_t *parents = malloc(plan->hosts * sizeof *parents);

    if (!parents)
        return false;
    for (uint32_t host = 0; host < plan->hosts; host++)
        parents[host] = host < plan->ranks ? nf_plan_stand_in(plan, lane, host) : NF_ABSENT;
    plan->lanes[lane].parents = parents;
    rank->stand_ins |= UINT64_C(1) << lane;
    return true;
}

bool nf_rank_replay(struct nf_rank *rank, uint64_t lanes, const uint8_t *holdings,
                    const struct nf_uplink *uplinks)
{
    rank->counters.failovers++;
    for (; lanes && !nf_rank_error(rank); lanes &= lanes - 1) {
        uint32_t index = (uint32_t)__builtin_ctzll(lanes);

        if (!take_stand_in(rank, index) || !nf_lane_rewind(&rank->lanes[index], holdings) ||
            !nf_rank_attach(rank, index, (uint16_t)(rank->plan.epoch + 1), &uplinks[index]))
            return false;
        holdings += nf_lane_holdings_size(rank->lanes[index].window);
    }
    return true;
}

/* ---- A new plan ---- */

uint64_t nf_rank_begun(const struct nf_rank *rank)
{
    uint64_t begun = rank->counters.operations;

    for (uint32_t i = 0; i < rank->plan.lane_count; i++)
        begun = nf_max(begun, rank->lanes[i].begun);
    return begun;
}

void nf_rank_hold(struct nf_rank *rank, uint64_t last)
{
    rank->last = last;
}

void nf_rank_succeed(struct nf_rank *rank, struct nf_rank *old)
{
    if (old->trial.operation && old->oldest)
        nf_trial_end(&old->trial, old->rank);
    rank->counters = old->counters;
    rank->counters.replans++;
    rank->calls = old->calls;
    rank->started = old->started;
    rank->last = old->last;
    rank->error = old->error;
    rank->budget.weight = old->budget.weight;
    for (struct nf_operation *operation = old->oldest, *next = NULL; operation; operation = next) {
        next = operation->next;
        nf_rank_queue(rank, operation);
    }
    nf_rank_destroy(old);
}
