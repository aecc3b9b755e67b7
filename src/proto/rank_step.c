#include "proto/rank_private.h"

/* A rank that waits on the direct path is notified. This deadline tells its driver that it waits.
 */
#define DIRECT_RECHECK NF_SECOND

/* A root never times out, because its own node always answers. */
static void check_timeout(struct nf_rank *rank, uint32_t index, nf_time now)
{
    const struct nf_lane *lane = &rank->lanes[index];
    struct nf_error error;

    rank->silent_lanes |= (uint64_t)nf_lane_is_silent(lane, now) << index;
    if (nf_lane_idle(lane) || lane->fenced || now - lane->healthy_at < rank->timeout)
        return;
    rank->silent_parent = rank->plan.lanes[index].parents[rank->rank];
    nf_error_set(&error, NETFOLD_ERR_NETWORK, "no %s data has got through for %.3g s",
                 rank->uplinks[index].route.transport == NF_TRANSPORT_TCP ? "TCP" : "UDP",
                 nf_seconds(rank->timeout));
    nf_rank_fail(rank, &error);
}

/* A hold only reaches an operation that waits for a new plan if another rank has begun a different
 * one in its place. That must go ahead, for the mismatch to be found. */
static uint64_t last_to_send(const struct nf_rank *rank)
{
    bool waits = rank->binary_lanes && rank->first_rounded > 0 && rank->last == UINT64_MAX;

    return waits ? rank->first_rounded - 1 : rank->last;
}

/* On the ranks' own trees, every switch port takes packets from all other ranks. If each of those
 * goes round its lanes evenly, few packets wait there. So with many roots, or once a queue
 * has overflowed, the lanes keep in step. They then share one window, or a lane that waits for a
 * repair would stop all. */
static bool goes_round(const struct nf_rank *rank, const struct nf_operation *operation)
{
    return operation->set->forwarders >
           (nf_congestion_was_met(&rank->congestion) ? 0 : NF_FEW_ROOTS);
}

static uint32_t room_in_window(const struct nf_rank *rank)
{
    uint32_t room = nf_congestion_window(&rank->congestion) / rank->congestion.shards;

    for (uint32_t i = 0; i < rank->plan.lane_count; i++)
        room -= (uint32_t)nf_min(room, rank->lanes[i].in_flight);
    return room;
}

static struct nf_send_limits find_send_limits(const struct nf_rank *rank)
{
    uint64_t last = last_to_send(rank);
    struct nf_send_limits limits = {last, rank->oldest};

    for (const struct nf_lane *lane = rank->lanes; lane < rank->lanes + rank->plan.lane_count;
         lane++) {
        if (lane->unsent == 0)
            continue;
        struct nf_send_limits own = {last, rank->oldest, lane->operation,
                                     (double)lane->sent / (double)(lane->sent + lane->unsent)};
        if (!limits.operation || own.operation->number < limits.operation->number ||
            (own.operation == limits.operation && own.fraction < limits.fraction))
            limits = own;
    }
    if (!limits.operation || limits.operation->sparse ||
        !(limits.operation->set->in_step || goes_round(rank, limits.operation)))
        return (struct nf_send_limits){last, rank->oldest};
    limits.share_window = goes_round(rank, limits.operation);
    limits.room = limits.share_window ? room_in_window(rank) : 0;
    return limits;
}

/* Whether the lane sends only one burst in a turn. Once the network has shown congestion, all do,
 * so that no switch port gets a long run of packets. The lanes of a forwarded vector do so that
 * no root waits for its part until all the others have theirs. */
static bool has_short_turns(const struct nf_lane *lane, struct nf_send_limits limits)
{
    return limits.share_window || nf_congestion_was_met(lane->congestion) ||
           lane->plan->long_rtt > 0 ||
           (lane->operation && (lane->operation->set->paced || lane->operation->skipped));
}

/* Returns whether the lane sent anything. */
static bool take_turn(struct nf_lane *lane, struct nf_send_limits limits, nf_time now)
{
    bool sent = nf_lane_send(lane, limits, now);

    for (bool goes_on = sent; goes_on && !has_short_turns(lane, limits);)
        goes_on = nf_lane_send(lane, limits, now);
    nf_bundler_flush(&lane->bundler);
    return sent;
}

/* Each rank starts at another lane, so that they do not all burst at one root, and goes on where
 * the pacer stopped it. Lanes whose root is this rank come last: they can release a window of
 * results at once, and in the link's queue those would delay the contributions that all other roots
 * wait for. */
static void send_in_turns(struct nf_rank *rank, nf_time now)
{
    uint32_t lanes = rank->plan.lane_count;

    for (bool again = true; again;) {
        struct nf_send_limits limits = find_send_limits(rank);
        uint32_t first = rank->next_lane;

        again = false;
        for (uint32_t i = 0; i < 2 * lanes; i++) {
            uint32_t index = (first + i) % lanes;
            struct nf_lane *lane = &rank->lanes[index];
            bool is_root = rank->plan.lanes[index].parents[rank->rank] == NF_ROOT;
            uint32_t before = lane->in_flight;

            if (is_root != (i >= lanes) || !take_turn(lane, limits, now))
                continue;
            limits.room -= (uint32_t)nf_min(limits.room, nf_max(lane->in_flight, before) - before);
            again |= limits.operation || has_short_turns(lane, limits);
            if (lane->is_remote && has_short_turns(lane, limits))
                rank->next_lane = index + 1;
        }
    }
}

/* A replay may go on for the sake of others, after this rank's operations have ended. */
static bool has_work(const struct nf_rank *rank)
{
    return !nf_rank_error(rank) && (rank->oldest || rank->has_replayed);
}

static nf_time step_lanes(struct nf_rank *rank, nf_time now)
{
    nf_time deadline = NF_NEVER;

    if (nf_rank_has_further(rank))
        nf_shard_hand_out(rank, last_to_send(rank));
    if (!has_work(rank))
        return deadline;
    for (uint32_t i = 0; i < rank->plan.lane_count; i++)
        nf_lane_probe(&rank->lanes[i], now);
    send_in_turns(rank, now);
    for (uint32_t i = 0; i < rank->plan.lane_count; i++) {
        check_timeout(rank, i, now);
        deadline = nf_min(deadline, nf_lane_deadline(&rank->lanes[i]));
    }
    return deadline;
}

static void flush_chain(const struct nf_chain *chain)
{
    for (uint32_t level = 0; level < chain->height; level++)
        nf_node_flush(chain->nodes[level]);
}

/* Steps the direct path, and returns whether an operation that it does not carry is left. */
static bool needs_lanes(struct nf_rank *rank)
{
    nf_rank_end_finished(rank);
    return rank->oldest && rank->oldest->ordinal <= rank->last_on_lanes;
}

static nf_time direct_deadline(const struct nf_rank *rank)
{
    if (!rank->direct || !rank->oldest)
        return NF_NEVER;
    return rank->now + (nf_rank_is_ready(rank) ? 0 : DIRECT_RECHECK);
}

nf_time nf_rank_step(struct nf_rank *rank, nf_time now)
{
    nf_time deadline = NF_NEVER;

    rank->now = now;
    if (rank->direct && !needs_lanes(rank))
        return direct_deadline(rank);
    if (rank->shard)
        nf_shard_catch_up(rank);
    do
        deadline = step_lanes(rank, now);
    while (nf_rank_end_finished(rank));
    if (nf_rank_is_further(rank))
        nf_shard_end_parts(rank);
    for (uint32_t i = 0; i < rank->plan.lane_count; i++)
        flush_chain(&rank->chains[i]);
    return has_work(rank) ? nf_min(deadline, direct_deadline(rank)) : NF_NEVER;
}
