/* The leader's dealings with the job's aggregators. */
#ifndef NF_CLIENT_AGGREGATORS_H
#define NF_CLIENT_AGGREGATORS_H

#include "client/comm.h"
#include "plan/trees.h"

/* Has each aggregator admit the job. Returns a JSON array with the answer and IP address of each
 * that did, and for each other one a word: "unreachable", "full" or "needless". Returns NULL on
 * failure. */
json_t *nf_aggregators_open(netfold_comm *comm, uint64_t token, struct nf_error *error);

/* On every rank: keeps from that array what the process's later communicators should know. */
void nf_aggregators_note(netfold_comm *comm, const json_t *outcomes);

/* On every rank: the trees that the array calls for. They point to `missing`. */
struct nf_tree_wishes nf_aggregators_wishes(netfold_comm *comm, const json_t *outcomes,
                                            bool missing[NF_AGGREGATORS_MAX]);

/* Lowers the plan's windows and credits to what the aggregators have, and gives each its nodes. */
bool nf_aggregators_install(netfold_comm *comm, struct nf_error *error);

#endif
