/* How hard the fold threads work, as the control thread samples it. */
#ifndef NF_AGG_LOAD_H
#define NF_AGG_LOAD_H

#include "agg/dataplane.h"

/* A zeroed one has no sample yet. The rates are those between the last two samples. */
struct nf_load {
    nf_time sampled_at;
    struct nf_counters counters;
    nf_time cpu_times[NF_THREADS_MAX];
    double folded_rate; /* In bits a second. */
    double processor;   /* The share of the time for which the busiest thread ran. */
};

void nf_load_sample(struct nf_load *load, struct nf_dataplane *dataplane);

/* Samples, unless the last sample is recent. */
void nf_load_refresh(struct nf_load *load, struct nf_dataplane *dataplane);

#endif
