/* The checks of `netfold doctor`, from this host and with a rank's settings. */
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

/* Runs every check. The findings lie in the arena. */
nf_findings nf_doctor_run(struct nf_arena *arena);

#endif
