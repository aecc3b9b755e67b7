#include "agg/load.h"

#include "base/clock.h"

#include <math.h>

#define RECENT (750 * NF_MILLISECOND) /* Longer than between two reports to a controller. */

/* A lane cannot move to another thread, so the busiest thread is the limit, and not the mean. */
void nf_load_sample(struct nf_load *load, struct nf_dataplane *dataplane)
{
    struct nf_counters counters = nf_dataplane_total(dataplane).counters;
    uint64_t folded = counters.folded_bytes - load->counters.folded_bytes;
    nf_time now = nf_now();
    nf_time busiest = 0;

    for (uint32_t thread = 0; thread < nf_dataplane_threads(dataplane); thread++) {
        nf_time before = load->cpu_times[thread];

        load->cpu_times[thread] = nf_max(before, nf_dataplane_cpu_time(dataplane, thread));
        busiest = nf_max(busiest, load->cpu_times[thread] - before);
    }
    if (load->sampled_at > 0 && now > load->sampled_at) {
        double seconds = nf_seconds(now - load->sampled_at);

        load->folded_rate = 8 * (double)folded / seconds;
        load->processor = fmin(nf_seconds(busiest) / seconds, 1);
    }
    load->sampled_at = now;
    load->counters = counters;
}

void nf_load_refresh(struct nf_load *load, struct nf_dataplane *dataplane)
{
    if (nf_now() >= load->sampled_at + RECENT)
        nf_load_sample(load, dataplane);
}
