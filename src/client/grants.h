/* The leader fits the draft to the ranks' sockets and the aggregators' memory, and gives each
 * aggregator its nodes. No operation may be under way. */
#ifndef NF_CLIENT_GRANTS_H
#define NF_CLIENT_GRANTS_H

#include "client/roster.h"

/* Returns the step by which the ranks build their cores, or NULL. The lanes of an aggregator that
 * fails meanwhile count as lost. */
json_t *nf_grants_obtain(netfold_comm *comm, struct nf_roster *roster, struct nf_error *error);

#endif
