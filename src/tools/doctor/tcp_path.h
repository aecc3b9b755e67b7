/* The doctor's check of the path over TCP, for where a job would take it. */
#ifndef NF_TOOLS_DOCTOR_TCP_PATH_H
#define NF_TOOLS_DOCTOR_TCP_PATH_H

#include "proto/sealer.h"
#include "tools/doctor/checks.h"

/* For an aggregator that UDP has not reached, or under NETFOLD_TRANSPORT=tcp. The aggregator must
 * know the token. */
void nf_doctor_check_tcp(struct nf_doctor *doctor, const char *name, struct nf_address remote,
                         struct nf_sealer *sealer, uint64_t token);

#endif
