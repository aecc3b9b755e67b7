/* Runs a command as the ranks of one job, beside aggregators of its own. */
#ifndef NF_TOOLS_LAB_LAUNCH_H
#define NF_TOOLS_LAB_LAUNCH_H

#include "agg/aggregator.h"
#include "controller/controller.h"
#include "tools/lab/layout.h"

struct nf_launch {
    char **command;
    uint32_t ranks;
    uint32_t per_host; /* ranks */
    bool once;         /* start only the first, and not as a rank */
    uint32_t aggregators;
    struct nf_agg_config agg; /* for all, but for the lab's addresses. Its key is filled in */
    bool controlled;          /* it has a controller too, on rank 0's host */
    const char *engine;       /* as it was given */
    const char *interface;
    struct nf_address master; /* rank 0's host; port 0 picks a free port */
    const char *job;          /* NULL makes a name up */

    /* NULL on loopback. */
    struct nf_lab *lab;
    struct nf_topology *switched;     /* the lab's, if it has a circuit switch; or NULL */
    struct nf_topology *topology;     /* for the controller, or NULL */
    struct nf_ocs_config ocs;         /* filled in */
    const uint32_t *workers;          /* each host's node */
    const uint32_t *aggregator_nodes; /* those on one node take consecutive ports */
};

/* Returns once every process has ended. It fails unless every rank exits with 0. */
bool nf_launch(struct nf_launch *launch, struct nf_error *error);

#endif
