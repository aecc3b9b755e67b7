#include "proto/lane.h"

/* A batch is a fraction of the blocks in flight, so that a short queue can hold one, and losing one
 * does not stop the results that clock the lane. */
#define BATCHES_IN_CONGESTION_WINDOW 4
#define BATCHES_IN_LANE 2
/* Where a link carries several children's data, results trail by one batch from each of them. So
 * that is kept to a small part of the stripe, as far as the cost of small batches allows. */
#define BATCHES_IN_STRIPE 128
/* A batch need not be shorter than this time at the full rate. */
#define BATCH_TIME (600 * NF_MICROSECOND)
#define SMALL_BATCH 8
#define ROUND_TIME (2 * NF_MILLISECOND)

void nf_lane_begin(struct nf_lane *lane, struct nf_operation *operation)
{
    for (; (lane->operation = operation); operation = operation->next) {
        lane->sent = 0;
        lane->slots_percent = 100;
        lane->unsent = operation->format->begin(lane);
        lane->workspace_use = operation->format->workspace_use(operation);
        if (lane->unsent > 0) {
            uint32_t share = nf_operation_share(operation, lane->header.lane);

            /* An allgather's lead block must not wait for a reduce-scatter's lane to drain. */
            lane->share = share == 0 && operation->duplex ? operation->total_share : share;
            lane->total_share = operation->total_share;
        }
        if (lane->unsent > 0 || nf_operation_is_staged(operation))
            return;
    }
    lane->workspace_use = NF_NO_WORKSPACE;
}

/* Returns how many blocks with this workspace use fit into so many of the pool's workspaces. */
static uint32_t blocks_in(const struct nf_lane *lane, uint32_t workspaces,
                          enum nf_workspace_use workspace_use)
{
    return workspace_use == NF_TWO_FROM_POOL   ? workspaces / 2
           : workspace_use == NF_ONE_FROM_POOL ? workspaces
                                               : lane->window;
}

/* How many more blocks the window and the nodes' workspace have room for. All the blocks that a
 * node is folding are unfinished at the rank that is furthest ahead, so each rank need only count
 * its own. The pool and the slots' parts are the same memory, so they are not used together. */
static uint32_t room_for(const struct nf_lane *lane, enum nf_workspace_use workspace_use)
{
    uint32_t taken = lane->unfinished[NF_ONE_FROM_POOL] + 2 * lane->unfinished[NF_TWO_FROM_POOL];

    if (workspace_use == NF_BY_SLOT
            ? taken > 0
            : workspace_use != NF_NO_WORKSPACE && lane->unfinished[NF_BY_SLOT] > 0)
        return 0;
    return (uint32_t)nf_min(blocks_in(lane, lane->pool - taken, workspace_use),
                            lane->window - (lane->next - nf_lane_window_start(lane)));
}

static uint64_t part_of_window(const struct nf_lane *lane)
{
    return (uint64_t)nf_congestion_window(lane->congestion) * lane->share / lane->total_share;
}

/* Returns how many blocks the lane may have in flight, with so much of the congestion window. It is
 * never 0, or two ranks could each spend all theirs on a lane where the other has sent nothing. */
static uint32_t flight_limit(const struct nf_lane *lane, uint64_t part)
{
    uint64_t slots = nf_min(part, lane->max_in_flight) * lane->slots_percent / 100;

    return (uint32_t)nf_max(nf_min(slots, blocks_in(lane, lane->pool, lane->workspace_use)), 1);
}

/* Where the lanes go round, the batches of all other ranks may meet in one queue. So a batch is at
 * most what the rank sends in half of ROUND_TIME. On a congested network, it is at most what the
 * lane sends in all of it. */
static uint64_t batch_in_round(const struct nf_lane *lane, uint32_t limit)
{
    uint64_t blocks =
        nf_congestion_was_met(lane->congestion) ? limit : lane->congestion->window / 2;

    return blocks * ROUND_TIME / nf_max(lane->rtt.smooth, 1);
}

/* A stripe that the window holds whole leaves at once, however it is cut, and no later block waits
 * for its results. Small batches would only cost system calls, until the network has objected. */
static bool goes_at_once(const struct nf_lane *lane, uint32_t limit)
{
    return lane->unsent > 0 && lane->sent + lane->unsent <= limit && !lane->operation->next &&
           !nf_congestion_was_met(lane->congestion);
}

/* Only halvings of the largest batch are used, and batches start at multiples of their size. So
 * ranks with different congestion windows still cut the sequence at the same places, and a node's
 * results leave in whole batches. */
static uint32_t batch_size(const struct nf_lane *lane, uint32_t limit, bool goes_round)
{
    uint32_t batch = (uint32_t)nf_min(NF_BATCH_BYTES_MAX / (NF_OVERHEAD + lane->plan->block),
                                      NF_BATCH_PACKETS_MAX);

    uint64_t most = goes_at_once(lane, limit)
                        ? batch
                        : nf_min(lane->congestion->window / BATCHES_IN_CONGESTION_WINDOW,
                                 limit / BATCHES_IN_LANE);

    if (lane->is_remote)
        most = nf_min(most, nf_congestion_batch(lane->congestion));
    if (goes_round)
        most = nf_min(most, batch_in_round(lane, limit));
    uint64_t rate = lane->operation ? lane->operation->set->paced : 0;
    if (rate > 0) {
        uint64_t cheap = nf_max(rate / (NF_SECOND / BATCH_TIME) / lane->plan->block, SMALL_BATCH);

        most = nf_min(most, nf_max((lane->sent + lane->unsent) / BATCHES_IN_STRIPE, cheap));
    }
    while (batch > nf_max(most, 1))
        batch /= 2;
    return batch;
}

static bool is_held(struct nf_lane *lane, nf_time now)
{
    lane->held = lane->is_remote && !nf_congestion_may_send(lane->congestion, now);
    return lane->held;
}

static void charge(const struct nf_lane *lane, uint32_t blocks, nf_time now)
{
    if (lane->is_remote)
        nf_congestion_on_send(lane->congestion, blocks, now);
}

static void mark_sent(struct nf_lane *lane, struct nf_block *block, nf_time now)
{
    nf_lane_set_state(lane, block, NF_BLOCK_IN_FLIGHT);
    block->sent_at = now;
    block->order = ++lane->order;
}

void nf_lane_pack(const struct nf_lane *lane, const struct nf_block *block, uint32_t sequence,
                  struct nf_packet_buffer *packet)
{
    const struct nf_operation *operation = block->operation;
    struct nf_header *header = &packet->header;

    *header = lane->header;
    header->kind = NF_CONTRIBUTION;
    header->flags = operation->ordered ? NF_ORDERED : 0;
    header->flags |= operation->mirrored && header->lane == NF_LEAD_LANE ? NF_MIRRORED : 0;
    header->sequence = sequence;
    header->signature = operation->signature;
    header->type = (uint8_t)operation->type;
    header->op = (uint16_t)operation->op;
    header->weight = 1;
    header->collective = (uint8_t)operation->collective;
    packet->send = (struct nf_send){&lane->parent, header};
    operation->format->pack(lane, block, packet);
}

/* The block must be marked as sent first, since a node in this process may answer before the sink
 * returns. A retransmission is not compressed: if the path has stopped carrying full packets, short
 * ones would hide that, and the job would crawl on by repairs alone. */
static void transmit(struct nf_lane *lane, uint32_t sequence, uint32_t batch)
{
    const struct nf_block *block = nf_lane_block(lane, sequence);
    bool first = block->attempt == 0 && !block->replayed;
    bool compresses = lane->compression->enabled && (block->replayed || !block->operation->timed);
    struct nf_packet_buffer packet;

    (block->replayed ? nf_lane_repack : nf_lane_pack)(lane, block, sequence, &packet);
    packet.header.flags |= compresses && lane->compression->leads ? NF_COMPRESS : 0;
    packet.header.batch = (uint8_t)batch;
    packet.send.batch = batch;

    lane->last_sent = sequence;
    if (first) {
        lane->counters->contributed_bytes += packet.send.length;
        lane->counters->offloaded_bytes += lane->offloaded ? packet.send.length : 0;
    } else {
        lane->counters->resent_bytes += packet.send.length;
    }
    uint32_t saved = nf_bundler_send(&lane->bundler, &packet.send, compresses && first);
    lane->counters->saved_bytes += first ? saved : 0;
}

/* The oldest batch or sparse block may exceed the congestion window, because all that is in flight
 * may be waiting for it. */
static void retransmit_requested(struct nf_lane *lane, uint32_t limit, uint32_t batch, nf_time now)
{
    uint64_t oldest = nf_max(batch, nf_lane_block(lane, lane->base)->descriptor.slots);

    for (uint32_t sequence = lane->base; lane->requested > 0; sequence++) {
        struct nf_block *block = nf_lane_block(lane, sequence);

        if (lane->in_flight >= limit && sequence - lane->base >= oldest)
            return;
        if (block->state != NF_BLOCK_REQUESTED)
            continue;
        if (is_held(lane, now))
            return;
        charge(lane, 1, now);
        mark_sent(lane, block, now);
        transmit(lane, sequence, batch);
    }
}

static bool peek(struct nf_lane *lane, struct nf_block_descriptor *descriptor)
{
    *descriptor = (struct nf_block_descriptor){.slots = 1};
    return lane->operation->format->peek(lane, descriptor);
}

/* A sparse block cannot be cut down to the congestion window. If it were alone in flight, only a
 * timeout would find it lost. So a lane may always have two in flight, and a rank with one lane
 * three. */
static uint64_t multi_slot_minimum(const struct nf_lane *lane, uint64_t slots)
{
    return nf_min(2 * slots + slots * lane->share / lane->total_share, lane->max_in_flight);
}

/* Returns how many slots to take now: the rest of a batch, or a whole sparse block, or none until
 * there is room for that. */
static uint32_t burst_size(struct nf_lane *lane, const struct nf_block_descriptor *descriptor,
                           uint32_t limit, uint32_t batch)
{
    bool whole = lane->operation->format->multi_slot;
    uint64_t burst = whole ? descriptor->slots : nf_min(batch - lane->next % batch, lane->unsent);
    uint32_t granted = room_for(lane, lane->workspace_use);

    if (whole)
        limit = (uint32_t)nf_max(limit, multi_slot_minimum(lane, burst));
    lane->limited = lane->in_flight + burst > limit;
    if ((lane->limited || burst > granted) && lane->in_flight > 0)
        return 0;
    return whole && burst > granted ? 0 : (uint32_t)nf_min(burst, granted);
}

static void start_timers_if_idle(struct nf_lane *lane, nf_time now)
{
    if (nf_lane_idle(lane))
        lane->busy_since = lane->quiet_since = lane->healthy_at = now;
}

static void add_to_window(struct nf_lane *lane, struct nf_block_descriptor descriptor, nf_time now)
{
    start_timers_if_idle(lane, now);
    lane->begun = lane->operation->ordinal;
    for (; descriptor.index < descriptor.slots; descriptor.index++, lane->sent++, lane->unsent--) {
        struct nf_block *block = nf_lane_block(lane, lane->next++);

        *block = (struct nf_block){
            .operation = lane->operation,
            .descriptor = descriptor,
            .state = NF_BLOCK_DONE, /* A done block is in none of the lane's counts. */
            .lead = lane->header.lane == NF_LEAD_LANE && lane->sent == 0,
            .early = lane->unsent > lane->window,
            .workspace_use = (uint8_t)lane->workspace_use,
        };
        mark_sent(lane, block, now);
    }
}

/* Returns false if nothing could be sent. The bookkeeping of a whole burst comes first, so that it
 * does not wait for the copies of the payloads. */
static bool send_burst(struct nf_lane *lane, uint32_t limit, uint32_t batch, nf_time now)
{
    struct nf_block_descriptor descriptor;

    if (!peek(lane, &descriptor))
        return false;
    uint32_t burst = burst_size(lane, &descriptor, limit, batch);
    if (burst == 0 || is_held(lane, now))
        return false;
    charge(lane, burst, now);
    uint32_t sequence = lane->next;
    do {
        add_to_window(lane, descriptor, now);
        burst -= descriptor.slots;
    } while (burst > 0 && peek(lane, &descriptor));
    for (; sequence != lane->next; sequence++)
        transmit(lane, sequence, batch);
    return true;
}

/* Replays one block, if there is room. Each slot of a relayed sparse block goes by itself. */
static bool send_replay(struct nf_lane *lane, uint32_t limit, uint32_t batch, nf_time now)
{
    const struct nf_block *old = &lane->replay[lane->next - lane->replay_first];
    uint32_t slots = old->relayed ? 1 : old->descriptor.slots;
    uint32_t first = lane->next;

    lane->limited = lane->in_flight > 0 && lane->in_flight + slots > limit;
    if (lane->limited || slots > room_for(lane, old->workspace_use) || is_held(lane, now))
        return false;
    charge(lane, slots, now);
    start_timers_if_idle(lane, now);
    for (uint32_t i = 0; i < slots; i++, lane->replay_left--) {
        struct nf_block *block = nf_lane_block(lane, lane->next++);

        *block = old[i];
        mark_sent(lane, block, now);
    }
    for (uint32_t i = 0; i < slots; i++)
        transmit(lane, first + i, batch);
    return true;
}

/* The lane that is furthest behind is never held, so two ranks cannot wait for each other. */
static bool is_ahead(const struct nf_lane *lane, struct nf_send_limits limits, uint32_t batch)
{
    if (!limits.operation)
        return false;
    return lane->operation != limits.operation ||
           (double)lane->sent > limits.fraction * (double)(lane->sent + lane->unsent) + batch / 2.0;
}

/* A barrier waits for the rank's earlier operations to end. So when it ends anywhere, every rank
 * holds all earlier results. A duplex one waits on the allgathers' lane alone. */
static bool may_send(const struct nf_lane *lane, struct nf_send_limits limits)
{
    const struct nf_operation *operation = lane->operation;
    bool waits = operation->collective == NF_BARRIER &&
                 !(operation->duplex && lane->header.lane == NF_LEAD_LANE);

    return operation->ordinal <= limits.last && (!waits || operation == limits.oldest);
}

bool nf_lane_send(struct nf_lane *lane, struct nf_send_limits limits, nf_time now)
{
    lane->limited = lane->held = false;
    if (lane->fenced || (lane->unsent == 0 && lane->requested == 0 && lane->replay_left == 0))
        return false;
    bool may_go_on = lane->replay_left == 0 && lane->unsent > 0 && may_send(lane, limits);
    uint32_t limit = flight_limit(lane, part_of_window(lane));
    uint32_t batch = batch_size(lane, limit, limits.share_window);

    retransmit_requested(lane, limit, batch, now);
    if (limits.share_window)
        limit = flight_limit(lane, (uint64_t)lane->in_flight + limits.room);
    if (lane->replay_left > 0)
        return send_replay(lane, limit, batch, now);
    if (!may_go_on || is_ahead(lane, limits, batch) || !send_burst(lane, limit, batch, now))
        return false;
    if (lane->unsent == 0 && !nf_operation_is_staged(lane->operation))
        nf_lane_begin(lane, lane->operation->next);
    return true;
}
