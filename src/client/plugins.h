/* The aggregators may lack some of a job's plugins. */
#ifndef NF_CLIENT_PLUGINS_H
#define NF_CLIENT_PLUGINS_H

#include "client/comm.h"

/* Before an operation starts. If the ranks fold it in place of the aggregators, the leader says so,
 * once for each operator in the process. */
void nf_plugins_announce(netfold_comm *comm, netfold_op op);

#endif
