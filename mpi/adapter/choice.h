/* Decides between netfold and MPI. Every rank gets the same answer. It waits for the other ranks
 * only in a call that would wait for them under MPI too. */
#ifndef NF_MPI_CHOICE_H
#define NF_MPI_CHOICE_H

#include "group.h"

/* Sets `*taken`, after joining the group to netfold if that is due. Returns an MPI error code,
 * after calling the communicator's error handler. */
int nf_choice_make(struct nf_group *group, struct nf_call *call, enum nf_route_taken *taken);

/* Whether a call that is not yet translated goes to MPI whatever its arguments are. */
bool nf_choice_is_foregone(const struct nf_call *call);

/* Whether to use nf_call_by_shared(), after giving the group its shared memory if that is due. */
bool nf_choice_is_shared(struct nf_group *group, const struct nf_call *call);

/* Whether only netfold can give the call the bits that NETFOLD_REPRODUCIBLE promises. */
bool nf_choice_is_pinned(const struct nf_call *call);

/* For a call that is not offloaded: whether to use nf_call_by_ordered(), or MPI's own call. */
bool nf_choice_keeps_order(const struct nf_group *group, const struct nf_call *call,
                           enum nf_route_taken taken);

/* Warns, once, if a call that a mode should govern has gone to MPI after all. */
void nf_choice_warn(const struct nf_group *group, const struct nf_call *call,
                    enum nf_route_taken taken);

/* If the group cannot join, it warns and leaves its calls to MPI. If joining is required, it raises
 * an error instead, and returns the code. */
int nf_choice_join(struct nf_group *group, bool required);

/* Whether MPI lets a rank return before the others have made the call. A program may count on that,
 * and the adapter cannot hand such a call back to MPI without the ranks' waiting for each other. */
bool nf_choice_needs_no_wait(const struct nf_call *call);

#endif
