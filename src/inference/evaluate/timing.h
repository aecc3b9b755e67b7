/* Runs a model several times, in this process or on a server, and times each run. */
#ifndef NF_INFERENCE_EVALUATE_TIMING_H
#define NF_INFERENCE_EVALUATE_TIMING_H

#include "inference/runner/runner.h"

struct nf_timed_runs {
    struct nf_values inputs;
    struct nf_values outputs; /* Of the last run. */
    uint64_t rows;            /* Rows of the input to take at a time, or 0 for all. */
    uint64_t count;           /* The number of runs. */
    nf_time *times;           /* Receives the duration of each run. */
    /* These hold the outputs, unless a served model's handle does. */
    struct nf_inference inference;
    struct nf_arena stacked;
};

struct nf_run_statistics {
    double median_seconds;
    double p99_seconds;
    double runs_per_second;
};

bool nf_time_local_model(struct nf_timed_runs *runs, struct nf_runner *runner,
                         struct nf_error *error);
bool nf_time_served_model(struct nf_timed_runs *runs, netfold_model *model, struct nf_error *error);
void nf_timed_runs_free(struct nf_timed_runs *runs);

/* Sorts the times, and summarises them. */
struct nf_run_statistics nf_summarise_runs(const struct nf_timed_runs *runs);

#endif
