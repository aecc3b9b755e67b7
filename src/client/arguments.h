/* Checks a call's arguments. The checks do not need the communicator's lock. */
#ifndef NF_CLIENT_ARGUMENTS_H
#define NF_CLIENT_ARGUMENTS_H

#include "client/comm.h"

/* Lays the operation out too. */
bool nf_arguments_check(const netfold_comm *comm, struct nf_operation *operation,
                        struct nf_error *error);

bool nf_arguments_check_quantize(const void *values, const float *residual, uint64_t count,
                                 unsigned type, struct nf_error *error);

bool nf_arguments_check_sparse(const struct nf_sparse *sparse, struct nf_error *error);

/* Whether a request's operation reads or writes any of that memory. */
bool nf_arguments_touch(const netfold_request *request, const void *memory, uint64_t size);

#endif
