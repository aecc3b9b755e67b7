/* What the files of public functions share: the last error, and the way to the lock. */
#ifndef NF_CLIENT_API_H
#define NF_CLIENT_API_H

#include "client/join.h"

/* Both keep the error for netfold_last_error(), and return its status. */
netfold_status nf_api_fail(const struct nf_error *error);
netfold_status nf_api_refuse_null(const char *name);

/* The same with the error that has failed the job. It needs the lock. */
netfold_status nf_api_fail_with_job(const netfold_comm *comm);

/* Takes the data engine's lock. On failure the last error is set, to NETFOLD_ERR_INVALID, and the
 * lock is not held. */
bool nf_api_lock(netfold_comm *comm);

/* Returns `status`. */
netfold_status nf_api_unlock(netfold_comm *comm, netfold_status status);

/* These three take the lock themselves. The first two check an operation, and run or start it. */
netfold_status nf_api_run(netfold_comm *comm, struct nf_operation operation);
netfold_status nf_api_start(netfold_comm *comm, struct nf_operation operation,
                            netfold_request **request);

/* With the lock. Returns what netfold_comm_set_shape() last set, or 0, and clears it. */
uint64_t nf_api_take_shape(netfold_comm *comm);

/* Refuses a call for its arguments. It still counts as a call. */
netfold_status nf_api_refuse(netfold_comm *comm, const struct nf_error *error);

/* Fails the job, if nothing else has, and returns the job's error. */
netfold_status nf_api_give_up(netfold_comm *comm, netfold_status status, const char *format, ...)
    NF_PRINTF(3, 4);

static inline netfold_status nf_api_give_up_memory(netfold_comm *comm)
{
    return nf_api_give_up(comm, NETFOLD_ERR_SYSTEM, "rank %u is out of memory", comm->rank);
}

netfold_status nf_api_create(const struct nf_identity *identity, struct nf_exchange exchange,
                             netfold_comm **comm);

#endif
