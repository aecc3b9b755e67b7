/* Carries a one-host communicator's blocking calls on netfold's direct path, in memory of the
 * adapter's own. No timeout can end a call there. So unlike in by_netfold.c, the ranks need no
 * agreement around it, and no copy of their input. */
#ifndef NF_MPI_SHARED_H
#define NF_MPI_SHARED_H

#include "group.h"

/* Collective. It leaves `group->shared` NULL on all ranks unless all can share memory. */
void nf_shared_open(struct nf_group *group);
void nf_shared_close(struct nf_shared *shared);

/* For a blocking allreduce, reduce-scatter, allgather or barrier, with a built-in operator. Every
 * rank gets the same answer: NF_OFFLOADED, or why the call must go to MPI untouched. */
enum nf_route_taken nf_call_by_shared(const struct nf_call *call, struct nf_group *group);

#endif
