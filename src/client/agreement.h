/* The rounds in which ranks that have met agree on a plan, and each builds its part of it. */
#ifndef NF_CLIENT_AGREEMENT_H
#define NF_CLIENT_AGREEMENT_H

#include "client/comm.h"

/* Fills in the communicator's plan and core. */
bool nf_agree_on_plan(netfold_comm *comm, struct nf_error *error);

#endif
