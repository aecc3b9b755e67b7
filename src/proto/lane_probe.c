/* Probes go out in bulk only on evidence: something sent later has been answered. Silence alone
 * draws two probes a timeout, however large the window, so a timer that is too short for the queue
 * costs a few headers, and a late rank costs almost nothing. */
#include "proto/lane.h"

/* Where an aggregator may be gone, or a black hole may have opened, probes come more quickly in the
 * second half of the wait, so that plain loss cannot explain the silence. On any lane they do so
 * shortly before it times out. */
#define PROBES_IN_SILENCE 40
#define TIMEOUTS_FOR_SILENCE 10
#define LOSSES_MIN 8 /* Reports about one block, before a black hole is assumed. */
#define TIMEOUTS_BEFORE_BACKDATING 4
/* A block is probed again no sooner than this, or on a short path probes could take all that a
 * policer lets through. */
#define REPROBE_MIN NF_MILLISECOND
/* The rank's link has drained after a silence of this part of a round trip, and this time. */
#define DRAINED_PARTS 8
#define DRAINED_MIN (2 * NF_MILLISECOND)
#define DRAINED_TIMEOUTS_MAX 8

static void probe(struct nf_lane *lane, uint32_t sequence, uint32_t stamp, nf_time now)
{
    struct nf_block *block = nf_lane_block(lane, sequence);
    struct nf_header header = lane->header;

    block->ambiguous |= block->state == NF_BLOCK_PROBED;
    nf_lane_set_state(lane, block, NF_BLOCK_PROBED);
    block->probed_at = now;
    block->order = ++lane->order;
    header.kind = NF_PROBE;
    header.sequence = sequence;
    header.attempt = ++block->attempt;
    header.stamp = stamp;
    lane->counters->probes++;
    nf_bundler_send(&lane->bundler,
                    &(struct nf_send){&lane->parent, &header, .batch = NF_BATCH_PACKETS_MAX},
                    false);
}

/* Returns when the evidence so far calls for a probe of the block. */
static nf_time due(const struct nf_lane *lane, const struct nf_block *block)
{
    nf_time rtt = lane->rtt.smooth;
    nf_time with_reordering = nf_max(rtt + rtt / 8, block->attempt > 0 ? REPROBE_MIN : 0);

    switch (block->state) {
    case NF_BLOCK_IN_FLIGHT:
        return block->order < lane->overtaken ? block->sent_at + with_reordering : NF_NEVER;
    case NF_BLOCK_PROBED:
        return block->order < lane->answered ? block->probed_at + with_reordering : NF_NEVER;
    case NF_BLOCK_WAITING:
        /* Another rank takes one round trip to find its loss, and one to repair it. */
        return block->order < lane->overtaken ? block->probed_at + nf_max(3 * rtt, REPROBE_MIN)
                                              : NF_NEVER;
    case NF_BLOCK_RESULT_MISSED:
        return 0;
    default:
        return NF_NEVER;
    }
}

static void scan(struct nf_lane *lane, nf_time now)
{
    nf_time next_due = NF_NEVER;

    lane->scan_at = NF_NEVER;
    for (uint32_t sequence = lane->base; sequence != lane->next; sequence++) {
        nf_time at = due(lane, nf_lane_block(lane, sequence));

        if (at > now)
            next_due = nf_min(next_due, at);
        else if (!lane->is_remote || nf_congestion_take_probe(lane->congestion, now))
            probe(lane, sequence, lane->stamp, now);
        else
            next_due = nf_min(next_due, lane->congestion->probe_pacer.next_at);
    }
    lane->scan_at = nf_min(lane->scan_at, next_due);
}

/* Each of many lanes has few blocks in flight, so often no later block shows a loss. Its round trip
 * was mostly a wait in queues. Once nothing arrives on any lane, those are empty, and the lane need
 * not wait as long. */
static nf_time drained_at(const struct nf_lane *lane)
{
    const struct nf_congestion *congestion = lane->congestion;

    if (lane->offloaded || !(congestion->has_many_lanes || nf_congestion_was_met(congestion)) ||
        congestion->rate_limit.interval > 0 || lane->timeouts >= DRAINED_TIMEOUTS_MAX)
        return NF_NEVER;
    nf_time silence = 2 * lane->rtt.least + nf_max(lane->rtt.smooth / DRAINED_PARTS, DRAINED_MIN);
    return nf_max(congestion->heard_at, lane->quiet_since) + (silence << lane->timeouts);
}

static nf_time timeout_at(const struct nf_lane *lane)
{
    nf_time usual =
        lane->quiet_since + nf_rtt_timeout(&lane->rtt, lane->timeouts, lane->max_probe_interval);
    nf_time wait = lane->offloaded || lane->losses > 0 ? lane->silence_time / 2 : lane->hurry_time;
    nf_time hurried =
        nf_max(lane->healthy_at + wait, lane->quiet_since + lane->silence_time / PROBES_IN_SILENCE);

    return nf_min(nf_min(usual, hurried), drained_at(lane));
}

static bool is_stuck(const struct nf_lane *lane, nf_time now)
{
    return !lane->fenced && !nf_lane_idle(lane) &&
           now - lane->healthy_at >= nf_max(lane->silence_time, 4 * lane->rtt.smooth);
}

bool nf_lane_is_silent(const struct nf_lane *lane, nf_time now)
{
    return lane->offloaded && lane->unhealthy_timeouts >= TIMEOUTS_FOR_SILENCE &&
           is_stuck(lane, now);
}

bool nf_lane_sees_black_hole(const struct nf_lane *lane, nf_time now)
{
    return lane->losses >= LOSSES_MIN && now - lane->lost_at < lane->silence_time / 2 &&
           is_stuck(lane, now);
}

void nf_lane_reset_timers(struct nf_lane *lane, nf_time now)
{
    lane->quiet_since = lane->healthy_at = now;
    lane->timeouts = lane->unhealthy_timeouts = lane->losses = 0;
}

/* A timeout probes the oldest block, since that holds up the window. If it is sparse, all its slots
 * are probed, because they wait for each other. It also probes the latest block, to find a lost
 * tail. On a link that has drained, it probes every block that is still in flight. */
static void time_out(struct nf_lane *lane, nf_time now)
{
    const struct nf_block *latest = nf_lane_outstanding(lane, lane->last_sent);
    const struct nf_block_descriptor *oldest = &nf_lane_block(lane, lane->base)->descriptor;
    /* A replay may have sent only some of its slots. */
    uint32_t end =
        lane->base + (uint32_t)nf_min(oldest->slots - oldest->index, lane->next - lane->base);
    bool backdates = lane->timeouts >= TIMEOUTS_BEFORE_BACKDATING && lane->timeouts % 2 == 0;
    bool has_drained = now >= drained_at(lane);

    lane->timeouts++;
    lane->unhealthy_timeouts++;
    lane->quiet_since = lane->timed_out_at = now;
    lane->counters->timeouts++;
    for (uint32_t sequence = lane->base; sequence != end; sequence++) {
        const struct nf_block *block = nf_lane_outstanding(lane, sequence);

        if (block && block->state != NF_BLOCK_REQUESTED)
            probe(lane, sequence, lane->stamp - (backdates ? NF_STAMP_BACKDATE : 0), now);
    }
    for (uint32_t sequence = end; has_drained && sequence != lane->next; sequence++) {
        if (nf_lane_block(lane, sequence)->state == NF_BLOCK_IN_FLIGHT)
            probe(lane, sequence, lane->stamp, now);
    }
    if (latest && latest->state == NF_BLOCK_IN_FLIGHT)
        probe(lane, lane->last_sent, lane->stamp, now);
}

void nf_lane_probe(struct nf_lane *lane, nf_time now)
{
    if (lane->fenced)
        return;
    if (now >= lane->scan_at)
        scan(lane, now);
    if (!nf_lane_idle(lane) && now >= timeout_at(lane))
        time_out(lane, now);
}

nf_time nf_lane_deadline(const struct nf_lane *lane)
{
    nf_time send_at = lane->held ? lane->congestion->pacer.next_at : NF_NEVER;

    if (nf_lane_idle(lane) || lane->fenced)
        return send_at;
    return nf_min(send_at, nf_min(lane->scan_at, timeout_at(lane)));
}
