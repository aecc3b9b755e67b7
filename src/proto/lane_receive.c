#include "proto/lane.h"

#include <string.h>

#define SCANS_IN_LONG_RTT 64
#define BLOCKS_FOR_RATE 8 /* A smaller operation's time is mostly latency. */

/* Returns a result's round trip with empty queues. Hellos and probes show only the first edge, and
 * on a long path the distance may lie beyond that. */
static nf_time base_rtt(const struct nf_lane *lane)
{
    return nf_min(lane->quickest, lane->rtt.least + lane->plan->long_rtt);
}

/* A sample counts as `most` if it is longer. */
static void sample(struct nf_lane *lane, nf_time sent_at, nf_time most, nf_time now)
{
    nf_time elapsed = nf_min(now - sent_at, most);

    if (sent_at == lane->sampled_send)
        return;
    lane->sampled_send = sent_at;
    nf_rtt_sample(&lane->rtt, elapsed);
    nf_rtt_track_standing(&lane->rtt, elapsed, now);
    /* On a long path, the wait for another rank's repair would pass for a long queue. */
    nf_time rtt = lane->plan->long_rtt > 0 ? lane->rtt.standing : lane->rtt.smooth;

    if (lane->is_remote)
        nf_congestion_on_rtt(lane->congestion, rtt, base_rtt(lane), now);
}

/* The block's last packet drew an answer. With `overtook`, earlier blocks should have had one. */
static void note_answer(struct nf_lane *lane, const struct nf_block *block, bool overtook)
{
    lane->answered = nf_max(lane->answered, block->order);
    if (overtook)
        lane->overtaken = nf_max(lane->overtaken, block->order);
}

/* A scan reads the whole window. On a long path that is large, and a little delay costs nothing. */
static void scan_soon(struct nf_lane *lane, nf_time now)
{
    lane->scan_at = nf_min(lane->scan_at, now + lane->plan->long_rtt / SCANS_IN_LONG_RTT);
}

/* A probe found a loss. Its own round trip tells the queue's length: unlike a result's, it holds no
 * wait for another rank. */
static void note_loss(struct nf_lane *lane, const struct nf_block *block, nf_time now)
{
    nf_congestion_on_loss(
        lane->congestion,
        (struct nf_loss){block->sent_at, now - block->probed_at, lane->rtt.least, !lane->is_remote},
        now);
}

/* Returns false if the result does not fit the block. */
static bool deliver(const struct nf_lane *lane, const struct nf_block *block,
                    const struct nf_packet *result)
{
    struct nf_operation *operation = block->operation;

    if (!(result->header.flags & NF_MISMATCH))
        return result->header.signature == operation->signature &&
               operation->format->unpack(lane, block, result);
    /* Only the lead block is sure to have met the same call of every rank. */
    if (block->lead || !operation->mismatched) {
        operation->mismatched = true;
        operation->mismatch_lane = lane->header.lane;
        memcpy(&operation->mismatch, result->payload, sizeof operation->mismatch);
    }
    return true;
}

/* The result comes as plain bytes. */
static bool deliver_relayed(const struct nf_lane *lane, const struct nf_block *block,
                            struct nf_packet result)
{
    struct nf_packet_buffer packet;

    nf_lane_pack(lane, block, result.header.sequence, &packet);
    result.header.type = packet.header.type;
    result.header.op = packet.header.op;
    return deliver(lane, block, &result);
}

static void close_block(struct nf_lane *lane, uint32_t sequence, const struct nf_packet *result)
{
    struct nf_block *block = nf_lane_block(lane, sequence);

    if (lane->offloaded)
        nf_lane_record_history(lane, sequence, result);
    if (block->operation) {
        block->operation->lead_done |= block->lead;
        block->operation->missing--;
    }
    nf_lane_set_state(lane, block, NF_BLOCK_DONE);
}

/* A result may have waited for another rank's timeout, and then looks like a long queue. If that
 * raised this rank's timeout freely, the ranks would drive each other's up. But a long queue takes
 * many blocks. */
static nf_time longest_plausible_rtt(const struct nf_lane *lane)
{
    return (1 + (nf_time)(lane->next - lane->base)) * nf_rtt_timeout(&lane->rtt, 0, NF_SECOND);
}

/* Updates the round trip, the congestion window and the timers from a result. */
static void update_path(struct nf_lane *lane, const struct nf_block *block, uint8_t flags,
                        nf_time now)
{
    if (flags & NF_RESENT) {
        if (block->state == NF_BLOCK_PROBED && !block->ambiguous)
            note_answer(lane, block, true);
        note_loss(lane, block, now);
        nf_congestion_on_send(lane->congestion, 1, now); /* New blocks make room for the copy. */
    } else if (flags & NF_MIRRORED) {
        /* It has made no round trip, so its time says nothing of the path. */
        if (block->state == NF_BLOCK_IN_FLIGHT)
            note_answer(lane, block, true);
    } else if (block->state == NF_BLOCK_IN_FLIGHT) {
        note_answer(lane, block, true);
        if (block->attempt == 0)
            lane->quickest = nf_min(lane->quickest, now - block->sent_at);
        /* A block that outlived a timeout waited for a late rank, not for the network. */
        if (block->attempt == 0 && block->sent_at >= lane->timed_out_at)
            sample(lane, block->sent_at, NF_NEVER, now);
    } else if (block->state == NF_BLOCK_PROBED && now - block->probed_at > lane->rtt.smooth) {
        /* If the probe is still on its way, the round trip has grown to at least this. */
        sample(lane, block->probed_at, longest_plausible_rtt(lane), now);
    }
    if (flags & NF_REPAIRED)
        nf_congestion_on_loss(
            lane->congestion,
            (struct nf_loss){block->sent_at, lane->rtt.smooth, base_rtt(lane), !lane->is_remote},
            now);
    if (flags & NF_CONGESTED)
        nf_congestion_on_ecn(lane->congestion, block->sent_at, now);
    if (lane->is_remote)
        nf_congestion_on_delivery(lane->congestion, now);
    nf_congestion_on_result(lane->congestion, block->sent_at, lane->limited);
    lane->quiet_since = lane->healthy_at = now;
    lane->timeouts = lane->unhealthy_timeouts = lane->losses = 0;
}

static void update_compression(const struct nf_lane *lane, const struct nf_block *block,
                               uint8_t flags, nf_time now)
{
    const struct nf_operation *operation = block->operation;

    if (!operation || operation->timed || operation->mirrored)
        return;
    nf_compression_on_result(
        lane->compression,
        &(struct nf_result_timing){
            .flagged = flags & NF_COMPRESS,
            .counts = operation->blocks >= BLOCKS_FOR_RATE && block->sent_at >= lane->timed_out_at,
            .window = nf_congestion_window(lane->congestion),
            .sent_at = block->sent_at,
            .now = now,
        });
}

static enum nf_verdict take_result(struct nf_lane *lane, struct nf_block *block,
                                   const struct nf_packet *result, nf_time now)
{
    if (block->operation &&
        !(block->relayed ? deliver_relayed(lane, block, *result) : deliver(lane, block, result)))
        return NF_MALFORMED;
    update_path(lane, block, result->header.flags, now);
    update_compression(lane, block, result->header.flags, now);
    if (result->header.sequence != lane->base || block->attempt > 0)
        scan_soon(lane, now);
    close_block(lane, result->header.sequence, result);
    while (!nf_lane_idle(lane) && nf_lane_block(lane, lane->base)->state == NF_BLOCK_DONE)
        lane->base++;
    if (nf_lane_idle(lane))
        lane->busy_time += now - lane->busy_since;
    return NF_ACCEPTED;
}

/* Only the oldest block is watched, because every timeout probes it. A path that loses all large
 * packets soon holds up the oldest block at some rank. */
static void count_loss(struct nf_lane *lane, uint32_t sequence, nf_time now)
{
    const struct nf_block_descriptor *oldest = &nf_lane_block(lane, lane->base)->descriptor;

    if (lane->losses == 0 && sequence - lane->base < (uint32_t)oldest->slots - oldest->index)
        lane->lost_sequence = sequence;
    else if (lane->losses == 0 || sequence != lane->lost_sequence)
        return;
    lane->losses++;
    lane->lost_at = now;
}

/* Even a late "pending" shows that the path works, and that only other ranks are missing. But while
 * one block keeps being lost, the answers for smaller ones prove nothing. */
static void update_health(struct nf_lane *lane, const struct nf_block *block,
                          const struct nf_header *answer, nf_time now)
{
    if (nf_reports_loss(answer)) {
        if (answer->kind != NF_REQUEST || answer->attempt > block->repaired)
            count_loss(lane, answer->sequence, now);
    } else if (!(answer->flags & NF_STALLED) &&
               (lane->losses == 0 || answer->sequence == lane->lost_sequence)) {
        lane->healthy_at = now;
        lane->unhealthy_timeouts = lane->losses = 0;
    }
}

static enum nf_verdict take_answer(struct nf_lane *lane, struct nf_block *block,
                                   const struct nf_header *header, nf_time now)
{
    bool request = header->kind == NF_REQUEST;
    bool missed = header->flags & NF_DONE;

    update_health(lane, block, header, now);
    if (block->state != NF_BLOCK_PROBED || header->attempt > block->attempt)
        return NF_DUPLICATE;
    if (header->attempt == block->attempt) {
        block->ambiguous = false;
        sample(lane, block->probed_at, NF_NEVER, now);
        note_answer(lane, block, request || missed);
    } else if (!request || header->attempt <= block->repaired) {
        return NF_DUPLICATE;
    }
    if (request) {
        block->repaired = block->attempt;
        note_loss(lane, block, now);
        nf_lane_set_state(lane, block, NF_BLOCK_REQUESTED);
    } else {
        nf_lane_set_state(lane, block, missed ? NF_BLOCK_RESULT_MISSED : NF_BLOCK_WAITING);
    }
    scan_soon(lane, now);
    return NF_ACCEPTED;
}

enum nf_verdict nf_lane_receive(struct nf_lane *lane, const struct nf_packet *packet, nf_time now)
{
    const struct nf_header *header = &packet->header;
    struct nf_block *block = nf_lane_outstanding(lane, header->sequence);

    if (header->kind != NF_RESULT && header->kind != NF_REQUEST && header->kind != NF_PENDING)
        return NF_MALFORMED;
    if (header->epoch != lane->header.epoch || lane->fenced)
        return NF_STALE;
    if (!block)
        return NF_DUPLICATE;
    if (nf_reached(header->stamp, lane->stamp))
        lane->stamp = header->stamp;
    if (header->kind == NF_RESULT)
        return take_result(lane, block, packet, now);
    return take_answer(lane, block, header, now);
}
