/* Explains a call that has made no progress for seconds. */
#ifndef NF_SESSION_STALL_H
#define NF_SESSION_STALL_H

#include "session/evidence.h"

/* Returns the reading of a rank that waits in the oldest such call, or NULL if there is none. */
const struct nf_reading *nf_stall_find(const struct nf_evidence *evidence);

/* Names the call, and the ranks that have not made it. */
void nf_stall_explain(const struct nf_evidence *evidence, const struct nf_reading *waiter,
                      struct nf_job_verdict *verdict);

#endif
