/* Tests a host's edges to its parents with full-size packets, before any data depends on them. */
#ifndef NF_CLIENT_EDGES_H
#define NF_CLIENT_EDGES_H

#include "client/comm.h"

/* The block that this rank's route to another rank allows. The least over all ranks spares the
 * tests from finding a small host by trial. */
uint32_t nf_edges_guess(const netfold_comm *comm);

/* Given the route of each of the plan's uplinks, measures its round trip, and lowers `block` to
 * what all of them carry in both directions. `child` is this rank, or an aggregator that the leader
 * tests for. */
bool nf_edges_test(netfold_comm *comm, const struct nf_plan *plan, uint32_t child,
                   struct nf_uplink *uplinks, uint32_t *block, struct nf_error *error);

enum nf_verdict nf_edges_receive(struct nf_edges *edges, const struct nf_packet *echo, nf_time now);

#endif
