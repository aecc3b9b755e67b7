/* A netfold request is a generalised request to MPI, so it can stand among MPI's own. The calls
 * that wait and test complete it first, on the program's thread: MPI may not allow another. */
#ifndef NF_MPI_REQUESTS_H
#define NF_MPI_REQUESTS_H

#include "group.h"

/* Gives the program a handle for a running operation. Returns an MPI error code. */
int nf_requests_add(struct nf_group *group, netfold_request *request, MPI_Request *handle);

/* Completes those of the handles that are netfold's and have ended, or waits for them all with
 * `block`. Returns whether any is still running. */
bool nf_requests_settle(int count, const MPI_Request handles[], bool block);

/* After MPI has had the settled handles: the code of one that MPI has released,
 * and whose operation failed, or else MPI_SUCCESS. It calls the error handler, and
 * sets `*index`. Call it until none is left. */
int nf_requests_take_failure(int count, const MPI_Request handles[], int *index);

#endif
