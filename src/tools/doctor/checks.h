/* What the doctor's checks share. */
#ifndef NF_TOOLS_DOCTOR_CHECKS_H
#define NF_TOOLS_DOCTOR_CHECKS_H

#include "client/own_address.h"
#include "net/interface.h"
#include "tools/doctor/doctor.h"
#include "transport/transports.h"

struct nf_doctor {
    struct nf_arena *arena;
    struct nf_settings settings;
    struct nf_interface_choice own; /* The addresses that a rank would have here. */
    struct nf_address local;        /* The one to which it would bind its sockets, or zero. */
    struct nf_transports transports;
    NF_LIST(struct nf_interface) interfaces; /* Those whose offloads have been checked. */
    nf_findings findings;
};

/* Any advice follows the finding, on a line of its own. */
void NF_PRINTF(4, 5) nf_doctor_report(struct nf_doctor *doctor, const char *check,
                                      enum nf_severity severity, const char *format, ...);

/* Of the findings from `first` on, keeps either those that are fine or the others. */
void nf_doctor_keep_findings(struct nf_doctor *doctor, uint32_t first, bool fine);

#endif
