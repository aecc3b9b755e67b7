/* The doctor as one rank of a job. */
#ifndef NF_TOOLS_DOCTOR_JOB_H
#define NF_TOOLS_DOCTOR_JOB_H

#include "tools/doctor/job_report.h"

/* Joins as any program would, but waits less long for a missing rank. Returns NULL on failure. */
netfold_comm *nf_doctor_join(struct nf_error *error);

/* Every rank calls it, after the checks of its own host. Rank 0 gets the warnings and problems of
 * all in place of its own, and only its report is filled in. Returns NULL on failure. */
const struct nf_job_report *nf_doctor_check_job(struct nf_doctor *doctor, netfold_comm *comm,
                                                nf_time duration, struct nf_error *error);

#endif
