/* An offloaded non-blocking call is a generalised request to MPI, so it can stand among MPI's own.
 * The adapter's calls complete it, on the program's thread: MPI may not allow another. */
#ifndef NF_MPI_REQUESTS_H
#define NF_MPI_REQUESTS_H

#include "group.h"

/* Starts the call, and gives the program its handle. Returns an MPI error code, after calling the
 * communicator's error handler. */
int nf_requests_start(const struct nf_call *call, struct nf_group *group);

/* Does what is due for every request, without waiting. Returns whether any is still incomplete. */
bool nf_requests_advance(void);

/* Before a blocking call in netfold, which could not end sooner anyway: completes the group's
 * requests, so that no rank waits for this one's vote meanwhile. */
void nf_requests_finish(const struct nf_group *group);

/* Before the group leaves a job that has failed: takes the outcomes of its requests from netfold.
 */
void nf_requests_detach(const struct nf_group *group);

/* In MPI_Finalize(): waits for what the completed requests have left running. */
void nf_requests_close(void);

#endif
