/* The server's side of queries. It answers each one, or forwards its datagrams upstream. It does no
 * I/O and reads no clock. */
#ifndef NF_INFERENCE_SERVER_DISPATCHER_H
#define NF_INFERENCE_SERVER_DISPATCHER_H

#include "inference/server/cookies.h"
#include "inference/server/registry.h"
#include "inference/server/request_table.h"

#define NF_DISPATCHER_COUNTERS(X)                                                      \
    X(queries_passed, "Queries that were passed on upstream")                          \
    X(queries_failed, "Queries that were answered with an error")                      \
    X(queries_deferred, "Times that a query was told to come again, for want of room") \
    X(query_datagrams_dropped,                                                         \
      "Datagrams of queries that were malformed or damaged, or had another key")

/* The caller sets the first five fields, and zeroes the rest. */
struct nf_dispatcher {
    struct nf_model_registry *registry;
    struct nf_query_peer upstream; /* Its sink is NULL if there is no upstream. */
    uint64_t random;
    nf_uint128 upstream_ids; /* Counts the ids that it has used upstream, from a random start. */
    struct nf_cookies cookies;
    uint32_t queued;
    nf_time
        /* When the oldest datagram that upstream has not replied to was sent, or 0. */
        unanswered_since;
#define X(name, help) _Atomic uint64_t name;
    NF_DISPATCHER_COUNTERS(X)
#undef X
    struct nf_request_table table; /* The caller initialises and clears this. */
};

/* The dispatcher sets the client's cookie. */
void nf_dispatcher_from_client(struct nf_dispatcher *dispatcher,
                               const struct nf_query_datagram *datagram,
                               struct nf_query_peer client, nf_time now);
void nf_dispatcher_from_upstream(struct nf_dispatcher *dispatcher,
                                 const struct nf_query_datagram *datagram, nf_time now);

/* Returns false if no query can advance, or while unfetched answers fill the table's memory. */
bool nf_dispatcher_can_work(struct nf_dispatcher *dispatcher, nf_time now);

/* Runs one step of a model, or sends one answer. `now` is a pointer because the registry's yield
 * hook may advance it. */
void nf_dispatcher_work(struct nf_dispatcher *dispatcher, const nf_time *now);

#endif
