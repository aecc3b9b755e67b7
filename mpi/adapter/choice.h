/* Decides between netfold and MPI, by timing both. Each function is collective where it has to be,
 * and gives every rank the same answer. */
#ifndef NF_MPI_CHOICE_H
#define NF_MPI_CHOICE_H

#include "group.h"

/* Whether the call goes to netfold whatever the timings say. */
bool nf_choice_insists(const struct nf_call *call);

/* Says so, once, if a call that a mode should govern has gone to MPI after all. */
void nf_choice_warn(const struct nf_group *group, const struct nf_call *call,
                    enum nf_route_taken taken);

/* If the group cannot join, it warns and leaves its calls to MPI. If the caller insists, it raises
 * an error instead, and returns the code. */
int nf_choice_join(struct nf_group *group, bool insists);

/* Times allreduce at every size. Returns the size classes in which netfold is faster. */
uint32_t nf_choice_survey(struct nf_group *group);

/* Counts the call, and says whether the group should join before it. */
bool nf_choice_wants_to_join(struct nf_group *group, const struct nf_call *call);

/* For a group that has joined. It never blocks a non-blocking call. */
enum nf_route_taken nf_choice_make(struct nf_group *group, const struct nf_call *call);

#endif
