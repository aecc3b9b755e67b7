/* Which hosts work, if the topology has no jobs or the user names others. */
#ifndef NF_PLANNING_TOPO_WORKERS_H
#define NF_PLANNING_TOPO_WORKERS_H

#include "planning/topo/topology.h"

#define NF_LARGEST_ISLAND "largest"

/* Returns the hosts that do not aggregate. */
nf_numbers nf_topo_plain_hosts(const struct nf_topology *topology, struct nf_arena *arena);

/* Replaces the topology's jobs by one allreduce over `workers`, which is a host list or
 * NF_LARGEST_ISLAND. With NULL the jobs stay, and a topology without any gets the default job. */
bool nf_topo_choose_workers(struct nf_topology *topology, const char *workers,
                            struct nf_error *error);

#endif
