#include "proto/trial.h"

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
void nf_trial_consider(struct nf_trial *trial, struct nf_operation *operation, uint32_t rank)
{
    if (!nf_split_wants(&trial->split, operation))
        return;
    struct nf_operation empty = trial->whole = *operation;
    trial->operation = operation;
    trial->stage = NF_OPENING;
    trial->done = 0;
    empty.count = 0;
    start_stage(trial, &empty, rank);
    operation->signature = trial->whole.signature;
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

static void share_times(struct nf_trial *trial, const nf_time *finished, uint32_t rank)
{
    uint32_t lanes = trial->split.plan->lane_count;

    for (uint32_t lane = 0; lane < lanes; lane++)
        trial->times[lane] = nf_max(finished[lane], trial->started_at) - trial->started_at;
    trial->stage = NF_SHARING;
    start_stage(
        trial,
        &(struct nf_operation){trial->times, trial->times, lanes, NETFOLD_UINT64, NETFOLD_MAX},
        rank);
}

bool nf_trial_advance(struct nf_trial *trial, const nf_time *finished, uint32_t rank, nf_time now)
{
    if (trial->stage == NF_TIMING) {
        share_times(trial, finished, rank);
        return true;
    }
    if (trial->stage == NF_OPENING)
        nf_split_apply(&trial->split);
    if (trial->stage == NF_SHARING)
        nf_split_record(&trial->split, trial->slice * (trial->whole.bytes / trial->whole.count),
                        trial->times);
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
