/* NETFOLD_STATS: what all of a process's communicators did. The caller serialises these calls,
 * and holds the communicator's lock. */
#ifndef NF_CLIENT_STATS_H
#define NF_CLIENT_STATS_H

#include "client/comm.h"

void nf_stats_open(const netfold_comm *comm);

/* Once it has left its job. When the last one closes, rank 0 of the first prints the sum, and the
 * verdict on the one that had most bytes. */
void nf_stats_close(const netfold_comm *comm);

#endif
