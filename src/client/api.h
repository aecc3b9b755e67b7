/* What the files of public functions share: the last error, and the way to the lock. */
#ifndef NF_CLIENT_API_H
#define NF_CLIENT_API_H

#include "client/join.h"

/* Both keep the error for netfold_last_error(), and return its status. */
netfold_status nf_api_fail(const struct nf_error *error);
netfold_status nf_api_refuse_null(const char *name);

/* On failure the last error is set, to NETFOLD_ERR_INVALID, and the lock is not held. */
bool nf_api_lock(netfold_comm *comm);

/* Returns `status`. */
netfold_status nf_api_unlock(netfold_comm *comm, netfold_status status);

netfold_status nf_api_create(const struct nf_identity *identity, struct nf_exchange exchange,
                             netfold_comm **comm);

#endif
