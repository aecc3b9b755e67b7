/* Checks a call's arguments. Neither function needs the communicator's lock. */
#ifndef NF_CLIENT_ARGUMENTS_H
#define NF_CLIENT_ARGUMENTS_H

#include "client/comm.h"

/* Lays the operation out too. */
bool nf_arguments_check(const netfold_comm *comm, struct nf_operation *operation,
                        struct nf_error *error);

bool nf_arguments_check_sparse(const struct nf_sparse *sparse, struct nf_error *error);

#endif
