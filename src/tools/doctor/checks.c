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
