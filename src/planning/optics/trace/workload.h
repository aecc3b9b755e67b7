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
    uint32_t wanted; /* workers, where the file does not name them */
};

struct nf_workload {
    struct nf_arena arena;
    const char *source;
    struct nf_racks racks;
    NF_LIST(struct nf_training) jobs; /* in the order of their arrivals */
    json_t *numbers;                  /* by their names */
    uint32_t assumed; /* jobs whose size or compute time goes by their model's name */
    uint32_t placed;  /* jobs whose workers were chosen */
};

/* For what a file does not say. */
struct nf_workload_options {
    const char *size; /* both may be NULL */
    const char *compute;
    bool spread; /* a job's workers over racks, in place of packing them */
};

/* Free it even on failure. */
bool nf_workload_load(struct nf_workload *workload, const struct nf_topology *topology,
                      const char *path, const struct nf_workload_options *options,
                      struct nf_error *error);
void nf_workload_free(struct nf_workload *workload);

static inline bool nf_training_sends(const struct nf_training *job)
{
    return job->workers.count > 1 && job->bits > 0;
}

#endif
