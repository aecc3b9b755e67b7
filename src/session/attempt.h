/* torchrun restarts a failed job under the same name, so a rendezvous server must tell its attempts
 * apart. No variable does: each host's agent counts only the restarts that its own workers caused.
 * But the agents start one attempt's workers at the same moment, after a barrier. */
#ifndef NF_SESSION_ATTEMPT_H
#define NF_SESSION_ATTEMPT_H

#include "session/messages.h"

#define NF_NO_AGENT UINT32_MAX
/* The TORCHELASTIC_RUN_ID of `netfold run` and `lab`, which frameworks take for torchrun's. */
#define NF_OWN_RUN_ID "netfold-run"

/* A rank at the rendezvous server. */
struct nf_arrival {
    struct nf_attempt attempt;
    uint32_t rank;
    nf_time arrived_at;
};

/* How much later `worker` was started than `other`. Negative if it was earlier. */
double nf_arrival_lag_seconds(const struct nf_arrival *worker, const struct nf_arrival *other);

/* Whether `worker` shows that `other` is from an earlier attempt. `timeout` is how long the ranks
 * wait for each other. */
bool nf_arrival_outdates(const struct nf_arrival *worker, const struct nf_arrival *other,
                         nf_time timeout);

/* When these workers may be taken for one attempt. Until then, one may still be replaced. */
nf_time nf_arrivals_settled_at(const struct nf_arrival *workers, uint32_t count);

#endif
