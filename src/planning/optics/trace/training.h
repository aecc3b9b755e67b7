/* The insides of reading a workload: one job from the texts of its fields, and its placement. */
#ifndef NF_PLANNING_OPTICS_TRACE_TRAINING_H
#define NF_PLANNING_OPTICS_TRACE_TRAINING_H

#include "planning/optics/trace/workload.h"

enum nf_field {
    NF_JOB_NAME,
    NF_JOB_ARRIVAL,
    NF_JOB_WORKERS,
    NF_JOB_SIZE,
    NF_JOB_COMPUTE,
    NF_JOB_ITERATIONS,
    NF_JOB_MODEL,
    NF_JOB_FIELDS
};

struct nf_entry {
    uint32_t line;
    const char *texts[NF_JOB_FIELDS]; /* NULL or empty where there is none */
    const char *units[NF_JOB_FIELDS]; /* of a bare number, where a column's name gives one */
    char decimal;                     /* the mark, where the file shows which it has; else 0 */
};

/* Errors get the source and the line. */
bool nf_workload_add(struct nf_workload *workload, const struct nf_entry *entry,
                     const struct nf_workload_options *options, struct nf_error *error);

/* Chooses workers for the jobs that name none, which are in the order of their arrivals. */
bool nf_workload_place(struct nf_workload *workload, bool spread, struct nf_error *error);

#define nf_workload_fail(workload, line, error, ...) \
    nf_fail_at(error, (workload)->source, line, __VA_ARGS__)

#endif
