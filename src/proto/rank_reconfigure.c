#include "proto/order.h"
#include "proto/rank_private.h"

void nf_rank_set_weight(struct nf_rank *rank, uint32_t weight)
{
    rank->congestion.weight = weight;
}

/* ---- Failover ----
 *
 * A stand-in folds in the job's order. It is binary, which is far quicker than a star at one rank,
 * unless some rank has started an operation that rounds on the edges. The first byte of the
 * holdings says so, and the lanes' bitmaps follow it. */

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
    size_t size = 1;

    for (; lanes; lanes &= lanes - 1)
        size += nf_lane_holdings_size(rank->lanes[__builtin_ctzll(lanes)].window);
    return size;
}

/* A rank that has failed no longer has its buffers. */
void nf_rank_fence(struct nf_rank *rank, uint64_t lanes, uint8_t *holdings)
{
    rank->silent_lanes &= ~lanes;
    rank->binary_lanes |= rank->first_rounded == 0 ? lanes : 0;
    *holdings++ |= rank->first_rounded > 0;
    for (; lanes && !nf_rank_error(rank); lanes &= lanes - 1) {
        struct nf_lane *lane = &rank->lanes[__builtin_ctzll(lanes)];

        if (nf_rank_runs(rank, (uint32_t)__builtin_ctzll(lanes)))
            nf_lane_fence(lane, holdings);
        holdings += nf_lane_holdings_size(lane->window);
    }
}

static bool take_stand_in(struct nf_rank *rank, uint32_t index, bool binary)
{
    struct nf_plan_lane *lane = &rank->plan.lanes[index];
    struct nf_order order;
    bool ok = nf_order_init(&order, &rank->plan, false) && nf_plan_empty_tree(&rank->plan, lane);

    if (ok) {
        nf_order_build_tree(&order, lane,
                            (struct nf_tree_shape){NF_ABSENT, index % order.machines, binary});
        lane->stands_in = true;
    }
    nf_order_free(&order);
    return ok;
}

static bool resume(struct nf_rank *rank, uint32_t index, const uint8_t *holdings, uint16_t epoch)
{
    return !nf_rank_runs(rank, index) ||
           (nf_lane_rewind(&rank->lanes[index], holdings) && nf_rank_attach(rank, index, epoch));
}

/* An edge that the stand-in shares with the lost tree keeps its route, which may be a ring. */
bool nf_rank_replay(struct nf_rank *rank, uint64_t lanes, const uint8_t *holdings,
                    nf_uplink_fn find_uplink, void *context)
{
    bool binary = *holdings++ == 0;

    rank->counters.failovers++;
    rank->has_replayed = true;
    rank->binary_lanes &= binary ? UINT64_MAX : ~lanes;
    for (; lanes && !nf_rank_error(rank); lanes &= lanes - 1) {
        uint32_t index = (uint32_t)__builtin_ctzll(lanes);
        uint32_t old_parent = rank->plan.lanes[index].parents[rank->rank];

        if (!take_stand_in(rank, index, binary))
            return false;
        uint32_t parent = rank->plan.lanes[index].parents[rank->rank];
        if (parent != old_parent)
            rank->uplinks[index] = find_uplink(context, index, parent);
        if (!resume(rank, index, holdings, (uint16_t)(rank->plan.epoch + 1)))
            return false;
        holdings += nf_lane_holdings_size(rank->lanes[index].window);
    }
    return true;
}

void nf_rank_find_replay_starts(const struct nf_rank *rank, const uint8_t *holdings,
                                uint32_t skipped[NF_LANES_MAX])
{
    holdings++;
    for (uint32_t i = 0; i < rank->plan.lane_count; i++) {
        if (nf_rank_runs(rank, i))
            skipped[i] =
                nf_lane_replay_start(&rank->lanes[i], holdings) - rank->plan.first_sequence;
        holdings += nf_lane_holdings_size(rank->lanes[i].window);
    }
}

/* The edges within a machine keep their routes, which may be rings. */
bool nf_rank_move(struct nf_rank *rank, const struct nf_plan *plan, const struct nf_uplink *uplinks,
                  const uint8_t *holdings)
{
    rank->counters.failovers++;
    rank->has_replayed = true;
    rank->binary_lanes = 0;
    rank->plan.epoch = plan->epoch;
    rank->plan.participants = plan->participants;
    for (uint32_t i = 0; i < plan->lane_count; i++) {
        rank->plan.lanes[i] = plan->lanes[i];
        if (plan->lanes[i].parents[rank->rank] >= plan->ranks)
            rank->uplinks[i] = uplinks[i];
    }
    holdings++;
    for (uint32_t i = 0; i < plan->lane_count && !nf_rank_error(rank); i++) {
        if (!resume(rank, i, holdings, plan->epoch))
            return false;
        holdings += nf_lane_holdings_size(rank->lanes[i].window);
    }
    return true;
}

/* ---- A new plan ---- */

uint64_t nf_rank_begun(const struct nf_rank *rank)
{
    uint64_t begun = nf_max(rank->counters.operations,
                            rank->direct ? nf_direct_begun(rank->direct) : rank->handed_out);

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
    if (old->calibration_run.operation && old->oldest)
        nf_calibration_run_end(&old->calibration_run, old->rank);
    rank->counters = old->counters;
    rank->counters.replans++;
    rank->calls = old->calls;
    rank->started = old->started;
    rank->last = old->last;
    rank->first_rounded = old->first_rounded;
    rank->error = old->error;
    rank->congestion.weight = old->congestion.weight;
    rank->compression = old->compression;
    for (struct nf_operation *operation = old->oldest, *next = NULL; operation; operation = next) {
        next = operation->next;
        nf_rank_queue(rank, operation);
    }
    nf_rank_destroy(old);
}
