/* The aggregator: fold threads, a thread for queries, and a control loop with a rendezvous
 * server. */
#ifndef NF_AGG_AGGREGATOR_H
#define NF_AGG_AGGREGATOR_H

#include "daemon/daemon.h"
#include "inference/server/config.h"
#include "proto/node.h"
#include "transport/udp_socket.h"

#define NF_HTTP_PORT 9411
#define NF_AGG_CONFIG_DEFAULT                                                                      \
    {                                                                                              \
        .memory = 1024 * NF_MIB, .job_memory = NF_JOB_MEMORY_DEFAULT, .lends = true, .threads = 1, \
        .serving.backlog = NF_BACKLOG_DEFAULT                                                      \
    }

struct nf_agg_config {
    struct nf_daemon_config daemon; /* Its address serves both TCP and UDP. */
    struct nf_address advertise;    /* All zero for none. Port 0 means the listening port. */
    struct nf_endpoint controller;  /* Its name is empty if there is none. */
    struct nf_udp_options udp;
    uint64_t memory;
    uint64_t job_memory;
    bool lends; /* A job on a long path may borrow unused memory beyond that. */
    uint64_t threads;
    nf_time drain_time;
    bool requires_encryption;
    const char *plugins; /* A directory, or NULL. */
    const char *xdp;     /* Names of interfaces, or NULL. */
    struct nf_serving serving;
};

struct nf_agg;

/* Listens, and fills in the ports that were 0. */
struct nf_agg *nf_agg_create(struct nf_agg_config *config, struct nf_error *error);

/* For a caller that takes the turns of the control loop itself, in place of nf_agg_run(). */
struct nf_daemon *nf_agg_daemon(struct nf_agg *agg);

/* Logs how it works. */
void nf_agg_announce(const struct nf_agg *agg);

/* Serves until its controller has answered, or has failed to. */
void nf_agg_register(struct nf_agg *agg);

/* Serves until SIGINT, or until it has drained after SIGTERM. */
void nf_agg_run(struct nf_agg *agg);

void nf_agg_destroy(struct nf_agg *agg);

#endif
