/* What a rank does when the leader announces a step. docs/protocol.md lists them. */
#ifndef NF_CLIENT_STEPS_H
#define NF_CLIENT_STEPS_H

#include "client/comm.h"

/* Takes every step that has been announced. A failure fails the job. */
void nf_steps_take(netfold_comm *comm);

#endif
