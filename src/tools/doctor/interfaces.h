/* The doctor's checks of the interfaces that a job would use, and of this host's name. */
#ifndef NF_TOOLS_DOCTOR_INTERFACES_H
#define NF_TOOLS_DOCTOR_INTERFACES_H

#include "tools/doctor/checks.h"

/* Also sets the doctor's `own` and `local`. */
void nf_doctor_check_interfaces(struct nf_doctor *doctor);

/* The addresses at which a job would reach an aggregator, whose `usual` one serves a single rail.
 * Returns how many there are. */
uint32_t nf_doctor_find_rails(struct nf_doctor *doctor, const char *name,
                              const struct nf_opened *offer, const struct nf_address *usual,
                              struct nf_address remotes[NF_INTERFACES_MAX]);

#endif
