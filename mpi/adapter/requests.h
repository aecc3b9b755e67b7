/* An offloaded MPI_Iallreduce() is a generalised request to MPI, so it can stand among MPI's own.
 * The adapter's calls complete it, on the program's thread: MPI may not allow another. */
#ifndef NF_MPI_REQUESTS_H
#define NF_MPI_REQUESTS_H

#include "group.h"

/* Starts the call, and gives the program its handle. Returns an MPI error code, after the
 * communicator's handler has had it. */
int nf_requests_start(const struct nf_call *call, struct nf_group *group);

/* Does what is due for every request, without waiting. Returns whether any is still incomplete. */
bool nf_requests_advance(void);

/* Before the group leaves a job that has failed: takes the outcomes of its requests from netfold.
 */
void nf_requests_detach(const struct nf_group *group);

/* In MPI_Finalize(): waits for what the completed requests have left running. */
void nf_requests_close(void);

#endif
