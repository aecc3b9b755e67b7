#include "proto/compression.h"

/* A sample lasts at least this long, and has this many blocks and a congestion window of them. */
#define SAMPLE_TIME (30 * NF_MILLISECOND)
#define SAMPLE_BLOCKS 256
#define GAIN_MIN 1.03 /* Compression must raise the rate by this factor. */
#define WINS_TO_CHANGE 2
/* After a trial that was lost, the next waits this many times the time that it has cost, but no
 * longer than so many samples take. */
#define INTERVAL_IN_COSTS 200
#define INTERVAL_IN_SAMPLES 256

struct nf_compression nf_compression_start(enum nf_compress mode, uint32_t rank)
{
    return (struct nf_compression){
        .enabled = mode == NF_COMPRESS_ON,
        .leads = mode != NF_COMPRESS_AUTO || rank == 0,
        .holds_trials = mode == NF_COMPRESS_AUTO && rank == 0,
        .wins = WINS_TO_CHANGE - 1, /* The first way rests on no evidence. */
    };
}

static void change_way(struct nf_compression *compression)
{
    compression->enabled = !compression->enabled;
    compression->settled_at = NF_NEVER;
}

static double rate_of(struct nf_rate_sample sample)
{
    return (double)sample.blocks / (double)sample.time;
}

static nf_time interval_after_loss(const struct nf_compression *compression, double ratio)
{
    nf_time time = compression->sample.time;
    double length = (double)compression->trial_blocks / rate_of(compression->sample);
    nf_time cost = ratio < 1 ? (nf_time)((1 - ratio) * length) : 0;
    nf_time wanted = nf_max(2 * nf_max(compression->interval, time), INTERVAL_IN_COSTS * cost);

    return nf_min(wanted, INTERVAL_IN_SAMPLES * time);
}

/* A first win is checked at once, against a baseline that is as brief as the trial. */
static void end_trial(struct nf_compression *compression)
{
    double ratio = rate_of(compression->sample) / rate_of(compression->baseline);
    bool has_won = ratio > (compression->enabled ? GAIN_MIN : 1 / GAIN_MIN);

    compression->wins = has_won ? compression->wins + 1 : 0;
    if (compression->wins == WINS_TO_CHANGE) {
        compression->wins = 0;
        compression->interval = 4 * compression->sample.time;
        return;
    }
    if (!has_won)
        compression->interval = interval_after_loss(compression, ratio);
    change_way(compression);
}

static bool is_complete(const struct nf_compression *compression, uint32_t window)
{
    nf_time interval = compression->in_trial || compression->wins > 0 ? 0 : compression->interval;

    return compression->sample.time >= nf_max(interval, SAMPLE_TIME) &&
           compression->sample.blocks >= nf_max(window, SAMPLE_BLOCKS);
}

static void end_sample(struct nf_compression *compression)
{
    if (compression->in_trial) {
        end_trial(compression);
    } else {
        compression->baseline = compression->sample;
        compression->trial_blocks = 0;
        change_way(compression);
    }
    compression->in_trial = !compression->in_trial;
    compression->sample = (struct nf_rate_sample){0};
}

/* Results come in batches, of which only the first has waited. So a sample starts and ends where a
 * batch begins. The other ranks change their way when the first result of the new way comes. */
static void time_result(struct nf_compression *compression, const struct nf_result_timing *result)
{
    nf_time wait = result->now - nf_max(compression->last_at, result->sent_at);

    compression->last_at = result->now;
    compression->trial_blocks++;
    if (!result->counts)
        return;
    if (wait > 0 && is_complete(compression, result->window))
        end_sample(compression);
    if (result->flagged == compression->enabled)
        compression->settled_at = nf_min(compression->settled_at, result->now);
    if (result->sent_at >= compression->settled_at && compression->sample.time + wait > 0) {
        compression->sample.time += wait;
        compression->sample.blocks++;
    }
}

void nf_compression_on_result(struct nf_compression *compression,
                              const struct nf_result_timing *result)
{
    if (!compression->leads)
        compression->enabled = result->flagged;
    else if (compression->holds_trials)
        time_result(compression, result);
}
