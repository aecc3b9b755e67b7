/* The plugins of a job: all ranks must have the same, and the aggregators may lack some. */
#ifndef NF_CLIENT_PLUGINS_H
#define NF_CLIENT_PLUGINS_H

#include "client/comm.h"

/* Compares this rank's operators with those in the leader's message. */
bool nf_plugins_compare(const netfold_comm *comm, const json_t *message, struct nf_error *error);

/* Before an operation starts. If the ranks fold it in place of the aggregators, the leader says so,
 * once for each operator in the process. */
void nf_plugins_announce(netfold_comm *comm, netfold_op op);

#endif
