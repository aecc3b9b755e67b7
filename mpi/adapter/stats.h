/* NETFOLD_STATS: where the program's calls went, and why. */
#ifndef NF_MPI_STATS_H
#define NF_MPI_STATS_H

#include "call.h"

/* Without "MPI_". */
const char *nf_call_name(enum nf_call_kind kind);
const char *nf_route_name(enum nf_route_taken taken);

void nf_stats_count(const struct nf_call *call, enum nf_route_taken taken);
void nf_stats_print(void);

#endif
