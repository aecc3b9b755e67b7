/* The doctor's checks of the interfaces that a job would use, and of this host's name. */
#ifndef NF_TOOLS_DOCTOR_INTERFACES_H
#define NF_TOOLS_DOCTOR_INTERFACES_H

#include "tools/doctor/checks.h"

/* Also sets the doctor's `own`. */
void nf_doctor_check_interfaces(struct nf_doctor *doctor);

#endif
