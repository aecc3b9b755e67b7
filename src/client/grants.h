/* The leader fits the draft to the ranks' sockets and the aggregators' memory, and gives each
 * aggregator its nodes. */
#ifndef NF_CLIENT_GRANTS_H
#define NF_CLIENT_GRANTS_H

#include "client/roster.h"

/* Whether every drafted member answers on its channel. The job runs on meanwhile. */
bool nf_grants_call_roll(netfold_comm *comm, struct nf_roster *roster);

/* Returns the step by which the ranks build their cores, or NULL. No operation may be under way.
 * The lanes of an aggregator that fails meanwhile count as lost. */
json_t *nf_grants_obtain(netfold_comm *comm, struct nf_roster *roster, struct nf_error *error);

#endif
