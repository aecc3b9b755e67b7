/* Makes the job's next plan from the leader's description. */
#ifndef NF_SESSION_PROPOSAL_H
#define NF_SESSION_PROPOSAL_H

#include "session/state.h"

/* Sets the session's pending plan, but for its windows and credits. */
bool nf_pending_plan_make(struct nf_session *session, const struct nf_message *description,
                          struct nf_error *error);

/* NULL is allowed. */
void nf_pending_plan_free(const struct nf_session *session, struct nf_epoch *epoch);

#endif
