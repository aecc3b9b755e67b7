/* A node's side of queries: it answers them, or passes their datagrams on. It does no I/O and reads
 * no clock. */
#ifndef NF_INFERENCE_SERVER_DESK_H
#define NF_INFERENCE_SERVER_DESK_H

#include "inference/server/cases.h"
#include "inference/server/shelf.h"

#define NF_DESK_COUNTERS(X)                                                            \
    X(queries_passed, "Queries that were passed on upstream")                          \
    X(queries_failed, "Queries that were answered with an error")                      \
    X(queries_deferred, "Times that a query was told to come again, for want of room") \
    X(query_datagrams_dropped, "Datagrams of queries that were malformed, or had another key")

/* The caller sets the first three fields, and zeroes the rest. */
struct nf_desk {
    struct nf_shelf *shelf;
    struct nf_post upstream; /* without a sink for none */
    uint64_t random;
    uint32_t queued;
    nf_time
        unheard_since; /* when the first datagram left that upstream has been silent after; or 0 */
#define X(name, help) _Atomic uint64_t name;
    NF_DESK_COUNTERS(X)
#undef X
    struct nf_cases cases; /* started and cleared by the caller */
};

void nf_desk_from_client(struct nf_desk *desk, const struct nf_datagram *datagram,
                         const struct nf_post *client, nf_time now);
void nf_desk_from_upstream(struct nf_desk *desk, const struct nf_datagram *datagram, nf_time now);

/* False without a query, and while the answers that nobody has fetched yet fill the memory. */
bool nf_desk_can_work(struct nf_desk *desk, nf_time now);

/* Takes one step of a model, or sends one answer. The shelf's bystander may advance the time. */
void nf_desk_work(struct nf_desk *desk, const nf_time *now);

#endif
