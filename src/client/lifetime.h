/* Ends communicators in good order, also when the program forks, or exits without destroying them.
 */
#ifndef NF_CLIENT_LIFETIME_H
#define NF_CLIENT_LIFETIME_H

#include "client/comm.h"

/* Before a new communicator opens anything. */
void nf_lifetime_prepare(netfold_comm *comm);

/* Once the control thread runs: exit() must stop it before OpenSSL frees what it uses. */
void nf_lifetime_watch_exit(void);

/* Once it has joined. */
void nf_lifetime_begin(netfold_comm *comm);

/* Leaves the job, and frees the communicator. */
void nf_lifetime_end(netfold_comm *comm);

/* Whether it belongs to the process that forked this one. */
bool nf_lifetime_is_inherited(const netfold_comm *comm);

#endif
