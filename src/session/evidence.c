#include "session/evidence.h"

#include "base/utf8.h"

#include <stdarg.h>
#include <stdio.h>

struct nf_rank_label nf_evidence_label(const struct nf_evidence *evidence, uint32_t rank)
{
    const char *host = evidence->latest[rank].host;
    struct nf_rank_label label;

    snprintf(label.text, sizeof label.text, host[0] ? "%u (%s)" : "%u", (uint16_t)rank, host);
    return label;
}

bool nf_verdict_set(struct nf_job_verdict *verdict, netfold_cause cause, uint32_t rank,
                    const char *format, ...)
{
    va_list arguments;

    *verdict = (struct nf_job_verdict){cause, rank};
    va_start(arguments, format);
    vsnprintf(verdict->text, sizeof verdict->text, format, arguments);
    va_end(arguments);
    nf_utf8_make_printable(verdict->text);
    return true;
}
