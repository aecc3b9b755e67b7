#include "inference/evaluate/timing.h"

#include "base/clock.h"
#include "inference/runner/pieces.h"

#include <stdlib.h>
#include <string.h>

bool nf_time_local_model(struct nf_timed_runs *runs, struct nf_runner *runner,
                         struct nf_error *error)
{
    struct nf_inference *inference = &runs->inference;
    struct nf_meter meter = {"rows", nf_now()};
    struct nf_query_message query = {0};
    bool ok =
        nf_query_message_pack(&query, runs->inputs.at, runs->inputs.count, runner->data_max, error);

    for (uint64_t i = 0; ok && i < runs->count; i++) {
        nf_inference_free(inference);
        *inference = (struct nf_inference){&query, {.rows = (int64_t)runs->rows}};
        nf_time start = nf_now();
        ok = nf_runner_run(runner, inference, &meter);
        runs->times[i] = nf_now() - start;
        if (!ok)
            *error = inference->query.error;
    }
    inference->message = NULL;
    nf_query_message_free(&query);
    return ok &&
           nf_query_message_unpack(&inference->answer, &runs->outputs, runner->data_max, error);
}

static bool query_piece(void *model, const struct nf_values *inputs, struct nf_values *outputs,
                        struct nf_error *error)
{
    const netfold_value *answer = NULL;
    netfold_status status =
        netfold_model_run(model, inputs->at, inputs->count, &answer, &outputs->count);

    if (status != NETFOLD_OK)
        return nf_fail(error, status, "%s", netfold_last_error());
    memcpy(outputs->at, answer, outputs->count * sizeof *answer);
    return true;
}

bool nf_time_served_model(struct nf_timed_runs *runs, netfold_model *model, struct nf_error *error)
{
    struct nf_meter meter = {"rows", nf_now()};
    struct nf_pieces pieces = {query_piece, model, runs->rows, &runs->stacked, &meter};

    for (uint64_t i = 0; i < runs->count; i++) {
        nf_arena_free(&runs->stacked);
        nf_time start = nf_now();
        if (!nf_pieces_run(&pieces, &runs->inputs, &runs->outputs, error))
            return false;
        runs->times[i] = nf_now() - start;
    }
    return true;
}

void nf_timed_runs_free(struct nf_timed_runs *runs)
{
    nf_inference_free(&runs->inference);
    nf_arena_free(&runs->stacked);
}

struct nf_run_statistics nf_summarise_runs(const struct nf_timed_runs *runs)
{
    nf_time total = 0;

    qsort(runs->times, runs->count, sizeof *runs->times, nf_compare_numbers);
    for (uint64_t i = 0; i < runs->count; i++)
        total += runs->times[i];
    return (struct nf_run_statistics){
        .median_seconds = nf_seconds(runs->times[runs->count / 2]),
        .p99_seconds = nf_seconds(runs->times[runs->count * 99 / 100]),
        .runs_per_second = (double)runs->count / nf_seconds(nf_max(total, 1)),
    };
}
