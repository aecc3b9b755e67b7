#include "proto/lane.h"

#include <string.h>

/* A batch is a fraction of the blocks in flight, so that a short queue can hold one, and losing one
 * does not stop the results that clock the lane. */
#define BATCHES_IN_BUDGET 4
#define BATCHES_IN_LANE 2

void nf_lane_begin(struct nf_lane *lane, struct nf_operation *operation)
{
    for (; operation; operation = operation->next) {
        lane->stripe = nf_operation_stripe(operation, lane->header.lane);
        lane->unsent = nf_span_size(lane->stripe);
        if (lane->unsent > 0) {
            lane->share = operation->set->shares[lane->header.lane];
            lane->total_share = operation->total_share;
            break;
        }
    }
    lane->operation = operation;
}

/* The lane's part of the budget. It is never 0: if lanes competed for the budget, two ranks could
 * each spend it all on a lane where the other has sent nothing. */
static uint32_t flight_limit(const struct nf_lane *lane)
{
    uint64_t part = (uint64_t)lane->budget->blocks * lane->share / lane->total_share;

    return (uint32_t)nf_max(nf_min(part, lane->ceiling), 1);
}

/* Only halvings of the largest batch are used, and batches start at multiples of their size. So
 * ranks with different budgets still cut the sequence at the same places, and a node's results
 * leave in whole batches. */
static uint32_t batch_size(const struct nf_lane *lane, uint32_t limit)
{
    uint32_t batch = (uint32_t)nf_min(NF_BATCH_BYTES_MAX / (NF_HEADER_SIZE + lane->plan->block),
                                      NF_BATCH_PACKETS_MAX);

    while (batch >
           nf_max(nf_min(lane->budget->blocks / BATCHES_IN_BUDGET, limit / BATCHES_IN_LANE), 1))
        batch /= 2;
    return batch;
}

/* Where the rank gives only a part of the block, the rest is zeros, in `spare`. */
static void load(struct nf_send *send, const struct nf_operation *operation, struct nf_span bytes,
                 char spare[NF_BLOCK_MAX])
{
    struct nf_span given = nf_span_meet(bytes, operation->gives);

    if (nf_span_size(given) == 0)
        return;
    send->length = (uint32_t)nf_span_size(bytes);
    send->payload = (const char *)operation->input + (given.first - operation->gives.first);
    if (nf_span_size(given) == send->length)
        return;
    memset(spare, 0, send->length);
    memcpy(spare + (given.first - bytes.first), send->payload, nf_span_size(given));
    send->payload = spare;
    send->lasting = false;
}

/* The state changes first: a node in this process may answer before the sink returns. */
static void transmit(struct nf_lane *lane, uint32_t sequence, uint32_t batch, nf_time now)
{
    struct nf_block *block = nf_lane_block(lane, sequence);
    const struct nf_operation *operation = block->operation;
    struct nf_span bytes = nf_lane_bytes(lane, block);
    bool first = block->attempt == 0;
    struct nf_header header = lane->header;
    struct nf_send send = {&lane->parent, &header, NULL, 0, batch, first};
    char spare[NF_BLOCK_MAX];

    load(&send, operation, bytes, spare);
    if (!nf_operation_wants(operation, bytes)) {
        header.flags = NF_UNWANTED;
        nf_operation_store(operation, bytes, send.payload); /* a copy of its own bytes, if any */
    }
    header.kind = NF_CONTRIBUTION;
    header.sequence = sequence;
    header.signature = operation->signature;
    header.type = (uint8_t)operation->type;
    header.op = (uint16_t)operation->op;
    header.weight = 1;
    header.batch = (uint8_t)batch;
    header.collective = (uint8_t)operation->collective;

    nf_lane_move(lane, block, NF_BLOCK_FLYING);
    block->sent_at = now;
    block->order = ++lane->order;
    lane->last_sent = sequence;
    if (first) {
        lane->counters->contributed_bytes += send.length;
        lane->counters->offloaded_bytes += lane->offloaded ? send.length : 0;
    } else {
        lane->counters->resent_bytes += send.length;
    }
    lane->sink->send(lane->sink, &send);
}

/* The oldest batch goes even over the budget: all that is in flight may be waiting for it. */
static void send_wanted(struct nf_lane *lane, uint32_t limit, uint32_t batch, nf_time now)
{
    for (uint32_t sequence = lane->base; lane->wanted > 0; sequence++) {
        if (lane->flying >= limit && sequence - lane->base >= batch)
            return;
        if (nf_lane_block(lane, sequence)->state == NF_BLOCK_WANTED)
            transmit(lane, sequence, batch, now);
    }
}

/* How many new blocks go now: the rest of a batch, or none until there is room for that. */
static uint32_t burst_size(struct nf_lane *lane, uint32_t limit, uint32_t batch)
{
    uint64_t burst = nf_min(batch - lane->next % batch, lane->unsent);
    uint32_t granted = lane->window - (lane->next - lane->base);

    lane->limited = lane->flying + burst > limit;
    if (lane->limited || (burst > granted && lane->flying > 0))
        return 0;
    return (uint32_t)nf_min(burst, granted);
}

static void send_new(struct nf_lane *lane, uint32_t batch, nf_time now)
{
    if (nf_lane_idle(lane))
        lane->quiet_since = lane->healthy_at = now;
    uint32_t sequence = lane->next++;
    uint64_t sent = nf_span_size(lane->stripe) - lane->unsent--;
    *nf_lane_block(lane, sequence) = (struct nf_block){
        .operation = lane->operation,
        .offset = nf_operation_block(lane->operation, lane->stripe, sent) * lane->plan->block,
        .state = NF_BLOCK_DONE, /* in none of the lane's counts, until it is sent */
    };
    transmit(lane, sequence, batch, now);
}

void nf_lane_send(struct nf_lane *lane, nf_time now)
{
    lane->limited = false;
    while (lane->operation || lane->wanted > 0) {
        uint32_t limit = flight_limit(lane);
        uint32_t batch = batch_size(lane, limit);

        send_wanted(lane, limit, batch, now);
        uint32_t burst = lane->operation ? burst_size(lane, limit, batch) : 0;
        if (burst == 0)
            return;
        while (burst-- > 0)
            send_new(lane, batch, now);
        if (lane->unsent == 0)
            nf_lane_begin(lane, lane->operation->next);
    }
}
