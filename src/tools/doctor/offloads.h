/* The doctor's checks of what a kernel or a path may accept and then not do. */
#ifndef NF_TOOLS_DOCTOR_OFFLOADS_H
#define NF_TOOLS_DOCTOR_OFFLOADS_H

#include "tools/doctor/checks.h"
#include "tools/doctor/path_mtu.h"

/* Batches, the reuseport filter and shared memory. */
void nf_doctor_check_kernel(struct nf_doctor *doctor);

/* Batches, ECN and the DSCP, on the path to the aggregator of that name. */
void nf_doctor_judge_path(struct nf_doctor *doctor, const char *name,
                          const struct nf_path_findings *path);

#endif
