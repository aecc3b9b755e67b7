/* Puts a survey into a few findings, however many ranks there are. */
#ifndef NF_TOOLS_DOCTOR_JOB_REPORT_H
#define NF_TOOLS_DOCTOR_JOB_REPORT_H

#include "tools/doctor/model.h"

struct nf_job_report {
    struct nf_path_survey survey;
    struct nf_analysis analysis;
    const char **hosts; /* The name of each rank's. */
};

/* "rank 3 (node7)" or "aggregator host:port". */
const char *nf_job_report_name(const struct nf_job_report *report, uint32_t participant,
                               struct nf_arena *arena);

void nf_doctor_judge_job(struct nf_doctor *doctor, const struct nf_job_report *report);

#endif
