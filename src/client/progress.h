/* Drives a communicator: a blocked caller does it on its own thread, and a progress thread the rest
 * of the time. Unless it says otherwise, each function needs the communicator's lock. */
#ifndef NF_CLIENT_PROGRESS_H
#define NF_CLIENT_PROGRESS_H

#include "client/comm.h"

/* Connects the hub and the transport to the loop. */
bool nf_progress_prepare(netfold_comm *comm, struct nf_error *error);

/* On the progress thread, or before it exists: waits for an event or the deadline, and handles it.
 * False once the job has failed. */
bool nf_progress_pause(netfold_comm *comm, nf_time deadline, struct nf_error *error);

bool nf_progress_start_thread(netfold_comm *comm, struct nf_error *error);

/* After a change to the core: lets it send. */
void nf_progress_refresh(netfold_comm *comm);

/* On any other thread: waits until the loop has turned, or nf_now() reaches `until`. */
void nf_progress_await_change(netfold_comm *comm, nf_time until);

/* Starts an operation. If the job has failed or ended, the operation fails at once. */
void nf_progress_start(netfold_comm *comm, struct nf_operation *operation);

/* Starts an operation and waits for it, without waking the progress thread. */
void nf_progress_run(netfold_comm *comm, struct nf_operation *operation);

/* Waits until the operation ends, or nf_now() reaches `until`. With 0, it handles what has come. */
void nf_progress_wait(netfold_comm *comm, const struct nf_operation *operation, nf_time until);

/* Fails the job, and this rank's operations at once. */
void nf_progress_abort(netfold_comm *comm, const struct nf_error *error);

/* Why operations fail. */
const struct nf_error *nf_progress_error(const netfold_comm *comm);

/* Stays until no other rank needs this one, for a bounded time. Then stops the thread, and
 * releases the lock. */
void nf_progress_leave(netfold_comm *comm);

#endif
