/* One fold thread. One other thread may call these, and each call returns once it has had effect.
 */
#ifndef NF_AGG_WORKER_H
#define NF_AGG_WORKER_H

#include "agg/xdp/lane.h"
#include "transport/transports.h"

#include <pthread.h>
#include <semaphore.h>

#define NF_WORKER_BUCKETS 1024

#define NF_HELLO_SIZES_MAX 8
#define NF_CHALLENGE_SIZE 16 /* less than any block, so its echo says nothing about the MTU */

/* The way from an inner node to its parent. Each has a socket of its own: the parent's filter sees
 * only the first packet of a batch, so no two lanes may share both their ports.
 *
 * The job's leader may name any address as the parent. So, as in QUIC's path validation, that
 * address gets only a random challenge until it has echoed it. */
struct nf_way_up {
    bool open;
    uint16_t epoch; /* of the last greeting */
    struct nf_route route;
    struct nf_echoes echoes;
    uint8_t challenge[NF_CHALLENGE_SIZE];
    _Atomic bool validated; /* The fold thread sets it, and the control thread reads it. */
};

/* Hellos of these sizes to a lane's parent, or the challenge if the parent is not yet validated. */
struct nf_greeting {
    uint16_t epoch;
    uint8_t lane;
    uint8_t flow;
    struct nf_address parent;
    uint32_t sizes[NF_HELLO_SIZES_MAX]; /* 0 for none */
    struct nf_echoes echoes;            /* gets those of earlier greetings */
};

/* A thread's view of a job. */
struct nf_seat {
    uint64_t token;
    struct nf_node *nodes[NF_LANES_MAX]; /* NULL for lanes that go elsewhere */
    struct nf_way_up ways[NF_LANES_MAX];
    struct nf_seat *next; /* in the table */
};

struct nf_worker_counts {
    struct nf_counters counters;
    uint64_t verdicts[NF_VERDICT_COUNT];
    uint64_t refused; /* packets that the kernel would not send */
};

struct nf_worker {
    _Alignas(NF_CACHE_LINE) struct nf_receiver receiver;
    struct nf_transports transport;
    struct nf_counters counters;
    struct nf_seat *buckets[NF_WORKER_BUCKETS];
    pthread_t thread;
    bool running;
    bool eager; /* its last packet ended a sum, so latency counts for the next */
    _Atomic(const struct nf_errand *) errand;
    sem_t errand_done;
};

/* For a zeroed worker. The caller then adds the sockets. Close it even if this fails. */
bool nf_worker_open(struct nf_worker *worker, struct nf_error *error);
bool nf_worker_start(struct nf_worker *worker, struct nf_error *error);
void nf_worker_close(struct nf_worker *worker);

bool nf_worker_knows(struct nf_worker *worker, uint64_t token);
void nf_worker_add(struct nf_worker *worker, struct nf_seat *seat);

/* Both free the seat's nodes and close its ways, but the second keeps the ways of `epoch`. */
void nf_worker_remove(struct nf_worker *worker, struct nf_seat *seat);
void nf_worker_clear(struct nf_worker *worker, struct nf_seat *seat, uint16_t epoch);

/* The first greeting on a lane opens its way, on a free port of `local`. */
bool nf_worker_greet(struct nf_worker *worker, struct nf_seat *seat, struct nf_greeting *greeting,
                     struct nf_address local, struct nf_udp_options options,
                     struct nf_error *error);

/* Makes a node that sends and counts on this thread. It is in no seat yet. It lies in the region,
 * if that is open. */
struct nf_node *nf_worker_make_node(struct nf_worker *worker, struct nf_xdp_region *region,
                                    const struct nf_node_config *config);
void nf_worker_install(struct nf_worker *worker, struct nf_seat *seat, uint32_t lane,
                       struct nf_node *node);

struct nf_worker_counts nf_worker_count(struct nf_worker *worker);

#endif
