/* One thread's set of transports: a poller, and a sink that dispatches each packet by its route.
 *
 * A turn of its owner's loop waits on `poller`, passes the result to nf_transports_poll(), lets the
 * core send to `sink`, and calls nf_transports_flush(). Only the wait may overlap other calls. Any
 * number of jobs can share a set: the receiver tells their packets apart by the token. */
#ifndef NF_TRANSPORT_TRANSPORTS_H
#define NF_TRANSPORT_TRANSPORTS_H

#include "transport/shm.h"
#include "transport/tcp.h"
#include "transport/udp.h"

/* How soon to repeat a flush, or an nf_shm_prepare(), that could not finish. */
#define NF_TRANSPORT_RETRY NF_MILLISECOND

struct nf_transports {
    struct nf_sink sink;
    struct nf_poller poller;
    struct nf_transport *of[NF_TRANSPORT_COUNT];
    /* The same transports by their own types, for adding sockets and attaching jobs. */
    struct nf_udp *udp;
    struct nf_tcp *tcp;
    struct nf_shm *shm;
};

/* The set starts with no socket and no doorbell, and must not move. Close it even if this fails. */
bool nf_transports_open(struct nf_transports *set, struct nf_error *error);

/* Also frees the jobs that are still attached to shared memory. A second call does nothing. */
void nf_transports_close(struct nf_transports *set);

/* Closes the set in a forked child, which inherits the descriptors but not the shared memory. */
void nf_transports_disown(struct nf_transports *set);

/* Uses shared memory if the job's active segment has an edge to the neighbour, and the network
 * if not. */
struct nf_route nf_transports_route(const struct nf_transports *set,
                                    const struct nf_neighbour *neighbour);

/* For UDP this asks the kernel for the route's MTU, and so takes several system calls. */
struct nf_capacity nf_transports_capacity(const struct nf_transports *set,
                                          const struct nf_route *route, uint32_t block);

/* Delivers packets from the slots that the poller found `ready`. The receiver may send. It must not
 * remove sockets, nor attach, detach, prepare or activate a job. */
void nf_transports_poll(struct nf_transports *set, uint64_t ready, struct nf_receiver *receiver);

/* Sends all queued packets and wakes their receivers. It must follow each poll. If it returns
 * false, a doorbell was full: call it again within NF_TRANSPORT_RETRY. */
bool nf_transports_flush(struct nf_transports *set);

#endif
