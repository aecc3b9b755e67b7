/* Internal to reading a workload: parses one job from the texts of its fields, and places jobs on
 * hosts. */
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
    const char *texts[NF_JOB_FIELDS]; /* A missing field is NULL or empty. */
    /* The unit of a bare number, if the column's name gives one. */
    const char *units[NF_JOB_FIELDS];
    char decimal; /* The decimal mark of the file's format, or 0 if that has none. */
    char decimals[NF_JOB_FIELDS]; /* That of each field's column, or 0 if it does not show one. */
};

/* Errors name the source and the line. */
bool nf_workload_add(struct nf_workload *workload, const struct nf_entry *entry,
                     const struct nf_workload_options *options, struct nf_error *error);

/* Chooses workers for the jobs that name none. The jobs must be sorted by arrival. */
bool nf_workload_place(struct nf_workload *workload, const struct nf_workload_options *options,
                       struct nf_error *error);

#define nf_workload_fail(workload, line, error, ...) \
    nf_fail_at(error, (workload)->source, line, __VA_ARGS__)

#endif
