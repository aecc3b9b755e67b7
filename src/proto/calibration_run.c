#include "proto/calibration_run.h"

#include "proto/payload_format.h"

#include <stddef.h>

void nf_calibration_run_init(struct nf_calibration_run *run, struct nf_plan *plan)
{
    nf_calibration_init(&run->calibration, plan);
    nf_duplex_init(&run->duplex, plan);
}

static void set_arguments(struct nf_calibration_run *run, const struct nf_operation *from,
                          uint32_t rank)
{
    struct nf_operation *operation = run->operation;

    operation->input = from->input;
    operation->output = from->output;
    operation->count = from->count;
    operation->type = from->type;
    operation->op = from->op;
    operation->collective = from->collective;
    operation->bytes_before = from->bytes_before;
    operation->bytes_after = from->bytes_after;
    nf_operation_lay_out(operation, run->calibration.plan, rank);
}

static void start_stage(struct nf_calibration_run *run, const struct nf_operation *stage,
                        uint32_t rank)
{
    set_arguments(run, stage, rank);
    nf_operation_prepare(run->operation, run->calibration.plan, run->whole.number);
}

/* The signature stays the whole operation's, which ranks that run it in one piece also have. */
static void start_opening(struct nf_calibration_run *run, uint32_t rank)
{
    struct nf_operation empty = run->whole;

    run->stage = NF_RUN_OPENING;
    run->done = run->series = 0;
    empty.count = 0;
    start_stage(run, &empty, rank);
    run->operation->signature = run->whole.signature;
}

static void take_over(struct nf_calibration_run *run, struct nf_operation *operation, bool is_trial)
{
    run->whole = *operation;
    run->operation = operation;
    run->is_trial = is_trial;
    operation->calibrating = true;
}

static void time_operation(struct nf_calibration_run *run, struct nf_operation *operation,
                           uint32_t rank)
{
    uint64_t load = nf_operation_load(operation, operation->bytes);
    bool in_series = run->calibration.slicing == NF_SERIES && load <= run->calibration.slice;
    operation->timed = true;
    run->series += load;
    if (in_series && run->series < run->calibration.slice)
        return;
    take_over(run, operation, false);
    if (in_series) {
        run->stage = NF_RUN_TIMING;
        run->done = operation->count;
    } else {
        start_opening(run, rank);
    }
}

void nf_calibration_run_consider(struct nf_calibration_run *run, struct nf_operation *operation,
                                 uint32_t rank)
{
    bool is_timed = nf_calibration_wants(&run->calibration, operation);

    if (nf_duplex_begin_trial(&run->duplex, operation)) {
        take_over(run, operation, true);
        start_opening(run, rank);
        return;
    }
    nf_duplex_place(&run->duplex, operation);
    if (is_timed)
        time_operation(run, operation, rank);
}

/* Slices are whole blocks, so that a codec sees the same blocks as in one piece. */
static void start_slice(struct nf_calibration_run *run, uint32_t rank, nf_time now)
{
    struct nf_operation slice = run->whole;
    uint64_t size = slice.bytes / slice.count;
    uint64_t step = slice.stride % size == 0 ? slice.stride / size : slice.stride;
    uint64_t bytes = nf_operation_bytes_for(&slice, run->calibration.slice);
    uint64_t wanted = nf_divide_up(nf_divide_up(bytes, size), step) * step;
    uint64_t left = slice.count - run->done;
    bool timed = run->calibration.phase != NF_SETTLED && (left >= wanted || run->done == 0);

    slice.count = run->slice = timed ? nf_min(wanted, left) : left;
    if (nf_span_size(slice.gives) > 0)
        slice.input = (const char *)slice.input + run->done * size;
    if (nf_span_size(slice.takes) > 0 && slice.output)
        slice.output = (char *)slice.output + run->done * size;
    slice.bytes_before = run->done * size;
    slice.bytes_after = (left - slice.count) * size;
    run->done += slice.count;
    run->stage = timed ? NF_RUN_TIMING : NF_RUN_FINISHING;
    run->started_at = now;
    start_stage(run, &slice, rank);
    run->operation->timed = timed;
}

static void share_times(struct nf_calibration_run *run, const struct nf_lane_times *times,
                        uint32_t rank)
{
    uint32_t lanes = run->calibration.plan->lane_count;
    struct nf_timing_report *report = &run->report;
    nf_time longest = 0;

    for (uint32_t lane = 0; lane < lanes; lane++) {
        nf_time elapsed = nf_max(times[lane].finished, run->started_at) - run->started_at;

        report->times[lane] = run->series > 0 ? times[lane].busy : elapsed;
        longest = nf_max(longest, report->times[lane]);
    }
    report->overlaps = run->operation->next != NULL;
    report->longest_complement = ~longest;
    run->stage = NF_RUN_REPORTING;
    uint64_t count = offsetof(struct nf_timing_report, times) / sizeof(uint64_t) + lanes;
    start_stage(run, &(struct nf_operation){report, report, count, NETFOLD_UINT64, NETFOLD_MAX},
                rank);
}

/* The ranks begin a part of an operation together. A series includes waits for ranks that call
 * late, so it takes no longer than it did at the rank that waited least. */
static void record_times(struct nf_calibration_run *run)
{
    struct nf_timing_report *report = &run->report;
    uint64_t part =
        nf_operation_load(&run->whole, run->slice * (run->whole.bytes / run->whole.count));

    for (uint32_t lane = 0; run->series > 0 && lane < run->calibration.plan->lane_count; lane++)
        report->times[lane] = nf_min(report->times[lane], ~report->longest_complement);
    nf_calibration_record(&run->calibration, run->series > 0 ? run->series : part, report->times,
                          report->overlaps > 0);
    run->series = 0;
}

/* ---- Trials ---- */

static void start_filler(struct nf_calibration_run *run, uint32_t rank, nf_time now)
{
    const struct nf_plan *plan = run->calibration.plan;
    const struct nf_duplex_trial *trial = &run->duplex.trial;
    struct nf_operation filler = {NULL, NULL, trial->size, NETFOLD_UINT8, NETFOLD_BOR};

    if (trial->side == NF_AMONG_RANKS) {
        filler.collective = NF_REDUCE_SCATTER;
        filler.count /= plan->ranks;
    }
    start_stage(run, &filler, rank);
    if (trial->side == NF_THROUGH_AGGREGATORS)
        nf_operation_prepare_duplex(run->operation, plan);
    run->operation->format = &nf_format_filler;
    run->operation->timed = true;
    run->stage = NF_RUN_TIMING;
    run->started_at = now;
}

static nf_time longest_time(const struct nf_calibration_run *run)
{
    nf_time longest = 0;

    for (uint32_t lane = 0; lane < run->calibration.plan->lane_count; lane++)
        longest = nf_max(longest, run->report.times[lane]);
    return longest;
}

static void advance_trial(struct nf_calibration_run *run, uint32_t rank, nf_time now)
{
    struct nf_operation *operation = run->operation;

    if (run->stage == NF_RUN_OPENING || nf_duplex_record(&run->duplex, longest_time(run))) {
        start_filler(run, rank, now);
        return;
    }
    nf_calibration_run_end(run, rank);
    nf_operation_prepare(operation, run->calibration.plan, operation->number);
    nf_duplex_place(&run->duplex, operation);
}

/* ---- Stages of either kind ---- */

bool nf_calibration_run_advance(struct nf_calibration_run *run, const struct nf_lane_times *times,
                                uint32_t rank, nf_time now)
{
    if (run->stage == NF_RUN_TIMING) {
        share_times(run, times, rank);
        return true;
    }
    if (run->is_trial) {
        advance_trial(run, rank, now);
        return true;
    }
    if (run->stage == NF_RUN_OPENING)
        nf_calibration_apply(&run->calibration);
    if (run->stage == NF_RUN_REPORTING)
        record_times(run);
    if (run->done == run->whole.count) {
        nf_calibration_run_end(run, rank);
        return false;
    }
    start_slice(run, rank, now);
    return true;
}

void nf_calibration_run_end(struct nf_calibration_run *run, uint32_t rank)
{
    set_arguments(run, &run->whole, rank);
    run->operation->calibrating = false;
    run->operation = NULL;
}
