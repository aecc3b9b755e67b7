/* Judges what sets a job's pace. A rank is blamed only if it differs from the median rank, in two
 * measures that noise would not move together. docs/diagnosing.md lists the thresholds. */
#ifndef NF_SESSION_VERDICT_H
#define NF_SESSION_VERDICT_H

#include "session/evidence.h"

/* Also fills in a summary for each rank. Returns false without memory. */
bool nf_verdict_reach(const struct nf_evidence *evidence, struct nf_job_verdict *verdict,
                      struct nf_rank_summary *summaries);

#endif
