/* What every rank does when the leader announces a step. docs/protocol.md lists them. */
#ifndef NF_SESSION_STEPS_H
#define NF_SESSION_STEPS_H

#include "session/state.h"

/* Works on the current step, or begins the next. Returns whether one has begun or ended. */
bool nf_steps_advance(struct nf_session *session);

#endif
