/* The doctor's check of address translation between this host and an aggregator. */
#ifndef NF_TOOLS_DOCTOR_NAT_H
#define NF_TOOLS_DOCTOR_NAT_H

#include "tools/doctor/checks.h"

/* The aggregator at `remote` has seen this host's connection come from `source`. */
void nf_doctor_check_nat(struct nf_doctor *doctor, const char *name,
                         const struct nf_address *remote, struct nf_address source);

#endif
