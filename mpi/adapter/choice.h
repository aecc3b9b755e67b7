/* Decides between netfold and MPI, by timing both. Each function is collective where it has to be,
 * and gives every rank the same answer. */
#ifndef NF_MPI_CHOICE_H
#define NF_MPI_CHOICE_H

#include "group.h"

/* If the group cannot join, it warns and leaves its calls to MPI. Under NETFOLD_REQUIRE it raises
 * an error instead, and returns the code. */
int nf_choice_join(struct nf_group *group);

/* Times allreduce at every size. Returns the size classes in which netfold is faster. */
uint32_t nf_choice_survey(struct nf_group *group);

/* Counts the call, and says whether the group should join before it. */
bool nf_choice_wants_to_join(struct nf_group *group, const struct nf_call *call);

/* For a group that has joined. It never blocks a non-blocking call. */
enum nf_route_taken nf_choice_make(struct nf_group *group, const struct nf_call *call);

#endif
