/* The checks of `netfold doctor`, with a rank's settings: from this host, or from all ranks of a
 * job. */
#ifndef NF_TOOLS_DOCTOR_DOCTOR_H
#define NF_TOOLS_DOCTOR_DOCTOR_H

#include "util/arena.h"

enum nf_severity {
    NF_SEVERITY_OK,
    NF_SEVERITY_WARNING,
    NF_SEVERITY_PROBLEM,
};

struct nf_finding {
    const char *check; /* What was checked, such as "key". */
    enum nf_severity severity;
    const char *text;
    const char *advice; /* NULL if all is well. */
};

typedef NF_LIST(struct nf_finding) nf_findings;

struct nf_doctor_options {
    bool is_local;    /* It checks only this host, even under a launcher. */
    nf_time duration; /* Of each rate test. */
};

struct nf_doctor_result {
    nf_findings findings;
    const struct nf_job_report *job; /* NULL unless a job's paths were tested. */
    bool is_silent;                  /* This is a further rank of a job, and rank 0 reports. */
    struct nf_error failure;         /* Why the job failed, if it did. */
};

/* Runs every check. Under a launcher, every rank must call it. The result lies in the arena. */
struct nf_doctor_result nf_doctor_run(struct nf_arena *arena, struct nf_doctor_options options);

#endif
