/* Training jobs that come and go. docs/optics.md has the files' formats. */
#ifndef NF_PLANNING_OPTICS_TRACE_WORKLOAD_H
#define NF_PLANNING_OPTICS_TRACE_WORKLOAD_H

#include "planning/topo/racks.h"

#define NF_TRAININGS_MAX 100000

/* Each iteration computes, and then sums the model. */
struct nf_training {
    const char *name;
    uint32_t line;
    nf_time arrival;
    nf_time compute;
    uint64_t bits;
    uint64_t iterations;
    nf_numbers workers;
    uint32_t wanted; /* The number of workers, if the file does not name them. */
};

struct nf_workload {
    struct nf_arena arena;
    const char *source;
    struct nf_racks racks;
    NF_LIST(struct nf_training) jobs; /* These are sorted by arrival. */
    json_t *numbers;                  /* Each job's index, by its name. */
    uint32_t assumed; /* How many jobs got their size or compute time from their model's name. */
    uint32_t placed;  /* How many jobs had their workers chosen for them. */
};

/* Defaults for what a file does not say. */
struct nf_workload_options {
    const char *size; /* The size and the compute time may each be NULL. */
    const char *compute;
    const nf_numbers *hosts; /* Where jobs are placed, or NULL for all the hosts. */
    bool spread;             /* Spread a job's workers over racks, instead of packing them. */
};

/* Free the workload even on failure. */
bool nf_workload_load(struct nf_workload *workload, const struct nf_topology *topology,
                      const char *path, const struct nf_workload_options *options,
                      struct nf_error *error);
void nf_workload_free(struct nf_workload *workload);

static inline bool nf_training_sends(const struct nf_training *job)
{
    return job->workers.count > 1 && job->bits > 0;
}

#endif
