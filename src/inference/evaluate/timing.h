/* Runs a model several times, in this process or on a server, and times each run. */
#ifndef NF_INFERENCE_EVALUATE_TIMING_H
#define NF_INFERENCE_EVALUATE_TIMING_H

#include "inference/model/engine.h"

struct nf_timed_runs {
    const struct nf_tensor *inputs; /* One for each of the model's. A served model has one. */
    struct nf_tensor *outputs;      /* The caller frees these. */
    uint64_t rows;                  /* Rows of the input to take at a time, or 0 for all. */
    uint64_t count;                 /* The number of runs. */
    nf_time *times;                 /* Receives the duration of each run. */
};

struct nf_run_statistics {
    double median_seconds;
    double p99_seconds;
    double runs_per_second;
};

/* `photonic` is NULL for the digital engine. `work` receives the modelled work of one run. */
bool nf_time_local_model(const struct nf_timed_runs *runs, const struct nf_model *model,
                         const struct nf_photonic *photonic, struct nf_photonic_work *work,
                         struct nf_error *error);

bool nf_time_served_model(const struct nf_timed_runs *runs, netfold_model *model,
                          struct nf_error *error);

/* Sorts the times, and summarises them. */
struct nf_run_statistics nf_summarise_runs(const struct nf_timed_runs *runs);

#endif
