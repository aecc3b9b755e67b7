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
    nf_time with_reordering = rtt + rtt / 8;

    switch (block->state) {
    case NF_BLOCK_IN_FLIGHT:
        return block->order < lane->overtaken ? block->sent_at + with_reordering : NF_NEVER;
    case NF_BLOCK_PROBED:
        return block->order < lane->answered ? block->probed_at + with_reordering : NF_NEVER;
    case NF_BLOCK_WAITING:
        /* Another rank takes one round trip to find its loss, and one to repair it. */
        return block->order < lane->overtaken ? block->probed_at + 3 * rtt : NF_NEVER;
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

        if (at <= now)
            probe(lane, sequence, lane->stamp, now);
        else
            next_due = nf_min(next_due, at);
    }
    lane->scan_at = nf_min(lane->scan_at, next_due);
}

static nf_time timeout_at(const struct nf_lane *lane)
{
    nf_time usual =
        lane->quiet_since + nf_rtt_timeout(&lane->rtt, lane->timeouts, lane->max_probe_interval);
    nf_time wait = lane->offloaded || lane->losses > 0 ? lane->silence_time / 2 : lane->hurry_time;
    nf_time hurried =
        nf_max(lane->healthy_at + wait, lane->quiet_since + lane->silence_time / PROBES_IN_SILENCE);

    return nf_min(usual, hurried);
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
 * tail. */
static void time_out(struct nf_lane *lane, nf_time now)
{
    const struct nf_block *latest = nf_lane_outstanding(lane, lane->last_sent);
    const struct nf_block_descriptor *oldest = &nf_lane_block(lane, lane->base)->descriptor;
    uint32_t end = lane->base + oldest->slots - oldest->index;
    bool backdates = lane->timeouts >= TIMEOUTS_BEFORE_BACKDATING && lane->timeouts % 2 == 0;

    lane->timeouts++;
    lane->unhealthy_timeouts++;
    lane->quiet_since = lane->timed_out_at = now;
    lane->counters->timeouts++;
    for (uint32_t sequence = lane->base; sequence != end; sequence++) {
        const struct nf_block *block = nf_lane_outstanding(lane, sequence);

        if (block && block->state != NF_BLOCK_REQUESTED)
            probe(lane, sequence, lane->stamp - (backdates ? NF_STAMP_BACKDATE : 0), now);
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
    return nf_lane_idle(lane) || lane->fenced ? NF_NEVER : nf_min(lane->scan_at, timeout_at(lane));
}
