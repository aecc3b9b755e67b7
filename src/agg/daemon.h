/* The aggregator: fold threads, and a control loop that is also a meeting point. */
#ifndef NF_AGG_DAEMON_H
#define NF_AGG_DAEMON_H

#include "base/numbers.h"
#include "net/key.h"
#include "net/udp.h"
#include "proto/node.h"

#define NF_HTTP_PORT 9411
#define NF_AGG_CONFIG_DEFAULT                                                      \
    {                                                                              \
        .memory = 1024 * NF_MIB, .job_memory = NF_JOB_MEMORY_DEFAULT, .threads = 1 \
    }

struct nf_agg_config {
    struct nf_address listen; /* TCP and UDP alike */
    struct nf_address http;
    bool has_http;
    struct nf_key key;
    struct nf_udp_options udp;
    uint64_t memory;
    uint64_t job_memory;
    uint64_t threads;
    const char *plugins; /* a folder, or NULL */
};

struct nf_agg;

/* Listens, and fills in the ports that were 0. */
struct nf_agg *nf_agg_create(struct nf_agg_config *config, struct nf_error *error);

/* Serves until SIGINT or SIGTERM. */
void nf_agg_run(struct nf_agg *agg);

void nf_agg_destroy(struct nf_agg *agg);

#endif
