#include "tools/doctor/checks.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void nf_doctor_report(struct nf_doctor *doctor, const char *check, enum nf_severity severity,
                      const char *format, ...)
{
    char line[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    char *advice = nf_arena_print(doctor->arena, "%s", line);
    const char *text = strsep(&advice, "\n");
    NF_PUSH(doctor->arena, doctor->findings, (struct nf_finding){check, severity, text, advice});
}

void nf_doctor_keep_findings(struct nf_doctor *doctor, uint32_t first, bool fine)
{
    nf_findings *findings = &doctor->findings;
    uint32_t kept = first;

    for (uint32_t i = first; i < findings->count; i++) {
        if ((findings->at[i].severity == NF_SEVERITY_OK) == fine)
            findings->at[kept++] = findings->at[i];
    }
    findings->count = kept;
}
