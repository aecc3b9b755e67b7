/* Tests a host's edges to its parents with full-size packets, before any data depends on them. */
#ifndef NF_CLIENT_EDGES_H
#define NF_CLIENT_EDGES_H

#include "client/comm.h"

/* The block that this rank's route to another rank allows. The least over all ranks spares the
 * tests from finding a small host by trial. */
uint32_t nf_edges_guess(const netfold_comm *comm);

struct nf_findings {
    uint32_t block;     /* that every edge carries both ways. Once the job runs, it stays */
    uint8_t *unreached; /* a bit for each aggregator that has a bad edge */
    bool any_unreached;
};

/* Given the route of each of the plan's uplinks, measures its round trip, and adds to the findings.
 * `child` is this rank, or an aggregator that the leader tests for. An edge between ranks is tested
 * only while joining, and then fails the job. The test ends early if the draft is overtaken. */
bool nf_edges_test(netfold_comm *comm, const struct nf_plan *plan, uint32_t child,
                   struct nf_uplink *uplinks, struct nf_findings *findings, struct nf_error *error);

enum nf_verdict nf_edges_receive(struct nf_edges *edges, const struct nf_packet *echo, nf_time now);

#endif
