/* What the leader judges a job by: each rank's latest reading, and an earlier one. */
#ifndef NF_SESSION_EVIDENCE_H
#define NF_SESSION_EVIDENCE_H

#include "session/epoch.h"
#include "session/peers.h"

struct nf_evidence {
    uint32_t size;
    const uint32_t *machines; /* Each rank's. */
    uint32_t machine_count;
    const struct nf_epoch *epoch;
    uint64_t survey; /* The latest one's number. */
    const struct nf_reading *latest;
    const struct nf_reading *base; /* At the start of the window. NULL is the start of the job. */
};

/* Returns how much a counter of a rank's readings has grown in the window. */
#define NF_GROWTH(evidence, rank, field) \
    nf_excess((evidence)->latest[rank].field, (evidence)->base ? (evidence)->base[rank].field : 0)

struct nf_rank_label {
    char text[sizeof "16383 ()" + NF_HOST_NAME_SIZE];
};

/* "3 (node7)", or "3" until the rank has named its host. */
struct nf_rank_label nf_evidence_label(const struct nf_evidence *evidence, uint32_t rank);

/* Returns true, for a caller that has reached its verdict. `rank` may be NF_NO_RANK. */
bool nf_verdict_set(struct nf_job_verdict *verdict, netfold_cause cause, uint32_t rank,
                    const char *format, ...) NF_PRINTF(4, 5);

#endif
