#include "proto/trial.h"

#include <stddef.h>

static void set_arguments(struct nf_trial *trial, const struct nf_operation *from, uint32_t rank)
{
    struct nf_operation *operation = trial->operation;

    operation->input = from->input;
    operation->output = from->output;
    operation->count = from->count;
    operation->type = from->type;
    operation->op = from->op;
    operation->collective = from->collective;
    nf_operation_lay_out(operation, trial->split.plan, rank);
}

static void start_stage(struct nf_trial *trial, const struct nf_operation *stage, uint32_t rank)
{
    set_arguments(trial, stage, rank);
    nf_operation_prepare(trial->operation, trial->split.plan, trial->whole.number);
}

/* The signature stays the whole operation's, which ranks that run it in one piece also have. */
static void start_opening(struct nf_trial *trial, uint32_t rank)
{
    struct nf_operation empty = trial->whole;

    trial->stage = NF_OPENING;
    trial->done = trial->series = 0;
    empty.count = 0;
    start_stage(trial, &empty, rank);
    trial->operation->signature = trial->whole.signature;
}

void nf_trial_consider(struct nf_trial *trial, struct nf_operation *operation, uint32_t rank)
{
    if (!nf_split_wants(&trial->split, operation))
        return;
    bool in_series = trial->split.slicing == NF_SERIES && operation->bytes <= trial->split.slice;
    trial->series += operation->bytes;
    if (in_series && trial->series < trial->split.slice)
        return;
    trial->whole = *operation;
    trial->operation = operation;
    if (in_series) {
        trial->stage = NF_TIMING;
        trial->done = operation->count;
    } else {
        start_opening(trial, rank);
    }
    operation->on_trial = true;
}

/* Slices are whole blocks, so that a codec sees the same blocks as in one piece. */
static void start_slice(struct nf_trial *trial, uint32_t rank, nf_time now)
{
    struct nf_operation slice = trial->whole;
    uint64_t size = slice.bytes / slice.count;
    uint64_t step = slice.stride % size == 0 ? slice.stride / size : slice.stride;
    uint64_t wanted = nf_divide_up(nf_divide_up(trial->split.slice, size), step) * step;
    uint64_t left = slice.count - trial->done;
    bool timed = trial->split.phase != NF_SETTLED && (left >= wanted || trial->done == 0);

    slice.count = trial->slice = timed ? nf_min(wanted, left) : left;
    if (nf_span_size(slice.gives) > 0)
        slice.input = (const char *)slice.input + trial->done * size;
    if (nf_span_size(slice.takes) > 0 && slice.output)
        slice.output = (char *)slice.output + trial->done * size;
    trial->done += slice.count;
    trial->stage = timed ? NF_TIMING : NF_FINISHING;
    trial->started_at = now;
    start_stage(trial, &slice, rank);
}

static void share_times(struct nf_trial *trial, const struct nf_lane_times *times, uint32_t rank)
{
    uint32_t lanes = trial->split.plan->lane_count;
    struct nf_trial_report *report = &trial->report;
    nf_time longest = 0;

    for (uint32_t lane = 0; lane < lanes; lane++) {
        nf_time elapsed = nf_max(times[lane].finished, trial->started_at) - trial->started_at;

        report->times[lane] = trial->series > 0 ? times[lane].busy : elapsed;
        longest = nf_max(longest, report->times[lane]);
    }
    report->overlaps = trial->operation->next != NULL;
    report->longest_complement = ~longest;
    trial->stage = NF_SHARING;
    uint64_t count = offsetof(struct nf_trial_report, times) / sizeof(uint64_t) + lanes;
    start_stage(trial, &(struct nf_operation){report, report, count, NETFOLD_UINT64, NETFOLD_MAX},
                rank);
}

/* The ranks begin a part of an operation together. A series includes waits for ranks that call
 * late, so it takes no longer than it did at the rank that waited least. */
static void record_times(struct nf_trial *trial)
{
    struct nf_trial_report *report = &trial->report;
    uint64_t part = trial->slice * (trial->whole.bytes / trial->whole.count);

    for (uint32_t lane = 0; trial->series > 0 && lane < trial->split.plan->lane_count; lane++)
        report->times[lane] = nf_min(report->times[lane], ~report->longest_complement);
    nf_split_record(&trial->split, trial->series > 0 ? trial->series : part, report->times,
                    report->overlaps > 0);
    trial->series = 0;
}

bool nf_trial_advance(struct nf_trial *trial, const struct nf_lane_times *times, uint32_t rank,
                      nf_time now)
{
    if (trial->stage == NF_TIMING) {
        share_times(trial, times, rank);
        return true;
    }
    if (trial->stage == NF_OPENING)
        nf_split_apply(&trial->split);
    if (trial->stage == NF_SHARING)
        record_times(trial);
    if (trial->done == trial->whole.count) {
        nf_trial_end(trial, rank);
        return false;
    }
    start_slice(trial, rank, now);
    return true;
}

void nf_trial_end(struct nf_trial *trial, uint32_t rank)
{
    set_arguments(trial, &trial->whole, rank);
    trial->operation->on_trial = false;
    trial->operation = NULL;
}
