/* The aggregator's fold thread. It owns the UDP sockets and the jobs' nodes, and takes no lock:
 * other threads hand it their changes. */
#ifndef NF_AGG_DATAPLANE_H
#define NF_AGG_DATAPLANE_H

#include "net/udp.h"
#include "proto/node.h"

struct nf_dataplane;

/* The fold thread's view of a job. */
struct nf_job {
    uint64_t token;
    uint32_t host;                       /* this aggregator's number in the job's plan */
    struct nf_node *nodes[NF_LANES_MAX]; /* NULL for lanes that go elsewhere */
    struct nf_job *next;                 /* in the table */
};

struct nf_dataplane_counts {
    struct nf_counters counters;
    uint64_t verdicts[NF_VERDICT_COUNT];
    uint64_t refused; /* packets that the kernel would not send */
};

struct nf_dataplane *nf_dataplane_start(struct nf_address address, struct nf_udp_options options,
                                        struct nf_error *error);

/* Every job must have been removed. */
void nf_dataplane_stop(struct nf_dataplane *dataplane);

/* One thread may call the rest. Each call returns once the fold thread has made the change. */

/* From now on the job's hellos are answered. False if its token is taken. */
bool nf_dataplane_add(struct nf_dataplane *dataplane, struct nf_job *job);

/* Makes the job's nodes, all or none. */
bool nf_dataplane_install(struct nf_dataplane *dataplane, struct nf_job *job,
                          const struct nf_node_config *configs, uint32_t count);

/* Frees the job's nodes. */
void nf_dataplane_remove(struct nf_dataplane *dataplane, struct nf_job *job);

struct nf_dataplane_counts nf_dataplane_count(struct nf_dataplane *dataplane);

/* The blocks that each child of these nodes may have in flight without overflowing a socket. */
uint32_t nf_dataplane_credit(const struct nf_dataplane *dataplane,
                             const struct nf_node_config *configs, uint32_t count);

#endif
