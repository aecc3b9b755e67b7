/* The leader's dealings with the job's aggregators. */
#ifndef NF_CLIENT_AGGREGATORS_H
#define NF_CLIENT_AGGREGATORS_H

#include "client/comm.h"

/* Has each aggregator admit the job. Returns a JSON array with the IP address of each that did, and
 * null for each that is unreachable or full, after a warning. Returns NULL on failure. */
json_t *nf_aggregators_open(netfold_comm *comm, uint64_t token, struct nf_error *error);

/* Gives each aggregator its nodes, and lowers the plan's windows and credits to what it grants. */
bool nf_aggregators_install(netfold_comm *comm, struct nf_error *error);

#endif
