/* One fold thread. Only the control thread calls these functions. Those that touch the running
 * thread's state run on that thread, and return when it has finished. */
#ifndef NF_AGG_WORKER_H
#define NF_AGG_WORKER_H

#include "agg/xdp/lane.h"
#include "proto/sealer.h"
#include "transport/transports.h"

#include <pthread.h>
#include <semaphore.h>

#define NF_WORKER_BUCKETS 1024

#define NF_HELLO_SIZES_MAX 8
#define NF_CHALLENGE_SIZE \
    16 /* Smaller than any block, so its echo is not taken for an MTU probe. */

/* The path from an inner node to its parent. Each has its own socket, because the parent's filter
 * sees only the first packet of a GRO batch, so two lanes must not share both ports.
 *
 * The job's leader may name any address as the parent. So, as in QUIC's path validation, that
 * address gets only a random challenge until it has echoed it. */
struct nf_parent_path {
    bool open;
    uint16_t epoch; /* The epoch of the last probe. */
    struct nf_route route;
    uint32_t
        socket; /* It keeps this while its route is over TCP, for a node of the running plan. */
    bool fallback_echoed; /* Since the last probe. */
    struct nf_echoes echoes;
    struct nf_path_test test;
    uint8_t challenge[NF_CHALLENGE_SIZE];
    _Atomic bool validated; /* The fold thread sets it, and the control thread reads it. */
};

/* One round of path validation and MTU discovery on a lane. It sends the challenge until the parent
 * has echoed that, and then a hello of each size. */
struct nf_probe_round {
    uint16_t epoch;
    uint8_t lane;
    uint8_t flow;
    struct nf_address parent;
    uint32_t participant; /* The parent's number. */
    bool over_tcp;
    uint16_t fallback_port; /* Unless it is 0, the challenge also goes there over TCP. */
    uint32_t shard;         /* If the parent is a rank: the one that runs the lane. */
    bool fallback_echoed;   /* Output: it has come back that way since the last round. */
    uint32_t sizes[NF_HELLO_SIZES_MAX]; /* Payload bytes. A 0 ends the list. */
    struct nf_echoes echoes;            /* Output: the echoes of earlier rounds. */
    struct nf_path_test test;           /* Output: what they have shown of batches and ECN. */
};

/* The part of a job that one fold thread owns. */
struct nf_job_shard {
    uint64_t token;
    struct nf_node *nodes[NF_LANES_MAX]; /* NULL unless this thread folds the lane. */
    struct nf_parent_path paths[NF_LANES_MAX];
    struct nf_job_shard *next; /* The next in the same bucket. */
    struct nf_sealer sealer;
};

struct nf_worker_counts {
    struct nf_counters counters;
    uint64_t verdicts[NF_VERDICT_COUNT];
    uint64_t refused; /* Packets that the kernel refused to send. */
};

struct nf_worker {
    _Alignas(NF_CACHE_LINE) struct nf_receiver receiver;
    struct nf_transports transports;
    struct nf_reassembly *reassembly;
    struct nf_node *unflushed[NF_LANES_MAX]; /* The nodes that have had a packet in this turn. */
    uint32_t unflushed_count;
    struct nf_counters counters;
    struct nf_job_shard *buckets[NF_WORKER_BUCKETS];
    pthread_t thread;
    bool running;
    bool busy_poll; /* The last packet ended a sum, so latency matters for the next. */
    _Atomic(const struct nf_worker_call *) call; /* The pending cross-thread call. */
    sem_t call_done;
};

/* The worker must be zeroed. The caller then adds the sockets. Close it even if this fails. */
bool nf_worker_open(struct nf_worker *worker, struct nf_error *error);
bool nf_worker_start(struct nf_worker *worker, struct nf_error *error);
void nf_worker_close(struct nf_worker *worker);

bool nf_worker_has_job(struct nf_worker *worker, uint64_t token);
void nf_worker_add(struct nf_worker *worker, struct nf_job_shard *shard);

/* Takes an accepted data connection of one of its jobs. */
void nf_worker_adopt(struct nf_worker *worker, int fd, uint64_t token);

/* Both free the shard's nodes and close its paths. The second prepares for the plan of `node`: it
 * keeps the job, and those paths that were probed for that plan. */
void nf_worker_remove(struct nf_worker *worker, struct nf_job_shard *shard);
void nf_worker_clear(struct nf_worker *worker, struct nf_job_shard *shard,
                     const struct nf_node_config *node);

/* The first probe on a lane opens the path's socket, on a free port of `local`. */
bool nf_worker_probe_path(struct nf_worker *worker, struct nf_job_shard *shard,
                          struct nf_probe_round *probe, struct nf_address local,
                          struct nf_udp_options options, struct nf_error *error);

/* Makes a node that sends and counts on this thread. It is not installed yet. If the region is
 * open, the node is placed in it. */
struct nf_node *nf_worker_make_node(struct nf_worker *worker, struct nf_job_shard *shard,
                                    struct nf_xdp_region *region,
                                    const struct nf_node_config *config);
void nf_worker_install(struct nf_worker *worker, struct nf_job_shard *shard, uint32_t lane,
                       struct nf_node *node);

struct nf_worker_counts nf_worker_count(struct nf_worker *worker);

#endif
