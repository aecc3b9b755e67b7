/* Ends communicators in good order, also when the program exits without destroying them. */
#ifndef NF_CLIENT_LIFETIME_H
#define NF_CLIENT_LIFETIME_H

#include "client/comm.h"

void nf_lifetime_begin(netfold_comm *comm);

/* Leaves the job, and frees the communicator. */
void nf_lifetime_end(netfold_comm *comm);

#endif
