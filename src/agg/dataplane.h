/* The aggregator's fold threads. Each owns some UDP sockets and the nodes of some lanes, and takes
 * no lock: the control thread hands it each change. A block always reaches its lane's thread.
 * Flare's locked buffer and multiple buffers let any thread take any packet, and measure slower. */
#ifndef NF_AGG_DATAPLANE_H
#define NF_AGG_DATAPLANE_H

#include "agg/worker.h"
#include "session/messages.h"

#define NF_THREADS_MAX 64

struct nf_dataplane;

struct nf_job {
    uint64_t token;
    struct nf_sealing sealing;
    struct nf_catalog catalog;   /* The job's operators, with this aggregator's functions. */
    struct nf_job_shard *shards; /* One for each thread. The dataplane owns them. */
    struct nf_xdp_region region; /* Holds the nodes, if XDP shares them. */
};

/* It borrows `xdp`, which may be NULL. Where the kernel cannot steer packets to sockets, it starts
 * only one thread. */
struct nf_dataplane *nf_dataplane_start(struct nf_address address, struct nf_udp_options options,
                                        uint32_t threads, const struct nf_xdp *xdp,
                                        struct nf_error *error);

/* Returns the socket on which the port's queries arrive, once. The caller closes it. */
struct nf_udp_socket nf_dataplane_take_query_socket(struct nf_dataplane *dataplane);

/* Logs what the kernel has made it do without. */
void nf_dataplane_announce(const struct nf_dataplane *dataplane);

/* Every job must have been removed. */
void nf_dataplane_stop(struct nf_dataplane *dataplane);

/* Only the control thread calls the rest. Each call returns once the fold threads have made the
 * change. */

/* From now on the job's hellos are answered. */
bool nf_dataplane_add(struct nf_dataplane *dataplane, struct nf_job *job, struct nf_error *error);

/* Gives an accepted data connection to its flow's thread, or closes it if its job is unknown. */
void nf_dataplane_adopt(struct nf_dataplane *dataplane, int fd, const struct nf_preface *preface);

/* Validates the path to a lane's parent, and then probes its MTU. See struct nf_probe_round. */
bool nf_dataplane_probe_path(struct nf_dataplane *dataplane, struct nf_job *job,
                             struct nf_probe_round *probe, struct nf_error *error);

/* Replaces the job's nodes. A node below the root gets the parent that was probed on its lane,
 * which must have echoed the challenge. */
bool nf_dataplane_install(struct nf_dataplane *dataplane, struct nf_job *job,
                          const struct nf_node_config *configs, uint32_t count,
                          struct nf_error *error);

/* Frees the job's nodes. */
void nf_dataplane_remove(struct nf_dataplane *dataplane, struct nf_job *job);

uint32_t nf_dataplane_threads(const struct nf_dataplane *dataplane);
struct nf_worker_counts nf_dataplane_count(struct nf_dataplane *dataplane, uint32_t thread);

/* For how long a thread has run. The kernel answers, so the thread is not disturbed. */
nf_time nf_dataplane_cpu_time(const struct nf_dataplane *dataplane, uint32_t thread);

/* The sum over all fold threads and the XDP program. */
struct nf_worker_counts nf_dataplane_total(struct nf_dataplane *dataplane);

/* The size of each socket's buffer, in bytes. */
uint32_t nf_dataplane_buffer(const struct nf_dataplane *dataplane);

/* The blocks that each child of these nodes may have in flight without overflowing a socket. */
uint32_t nf_dataplane_credit(const struct nf_dataplane *dataplane,
                             const struct nf_node_config *configs, uint32_t count);

#endif
