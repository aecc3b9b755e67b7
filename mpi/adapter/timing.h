/* Times netfold beside MPI, on scratch buffers. Every rank gets the same answer. */
#ifndef NF_MPI_TIMING_H
#define NF_MPI_TIMING_H

#include "group.h"

/* An offloaded call includes two small allreduces of MPI's, so it cannot win up to this size. */
#define NF_LATENCY_BYTES NF_KIB

/* Collective: times allreduce at every size, and records the outcome in nf_world. */
void nf_timing_survey(struct nf_group *world);

/* Collective: times calls of this kind and size, unless the group has before. */
void nf_timing_learn(struct nf_group *group, const struct nf_call *call);

bool nf_timing_favours_netfold(const struct nf_group *group, const struct nf_call *call);

#endif
