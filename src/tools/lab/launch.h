/* Runs a command as the ranks of one job, beside aggregators of its own. */
#ifndef NF_TOOLS_LAB_LAUNCH_H
#define NF_TOOLS_LAB_LAUNCH_H

#include "agg/aggregator.h"
#include "controller/controller.h"
#include "tools/lab/layout.h"
#include "tools/lab/page.h"

struct nf_launch {
    char **command;
    uint32_t ranks;
    uint32_t per_host; /* Ranks on each host. */
    bool once;         /* Start only the first process, and not as a rank. */
    uint32_t aggregators;
    /* Shared by all aggregators, except for their addresses in the lab. nf_launch() sets its
     * key. */
    struct nf_agg_config agg;
    bool controlled;    /* Also start a controller, on rank 0's host. */
    const char *engine; /* The value of --engine. */
    const char *interface;
    /* The address of rank 0's host. With port 0, a free port is picked. */
    struct nf_address master;
    const char *job; /* If this is NULL, a name is generated. */
    bool made_key;   /* nf_launch() sets this if the key is not the user's. */

    /* The fields below are unset on loopback. */
    struct nf_lab *lab;
    struct nf_topology *switched;     /* The lab's topology if it has a circuit switch, or NULL. */
    struct nf_topology *topology;     /* The topology for the controller, or NULL. */
    struct nf_ocs_config ocs;         /* nf_launch() sets this. */
    struct nf_lab_page page;          /* nf_launch() gives it to the controller. */
    const uint32_t *workers;          /* Each host's node. */
    const uint32_t *aggregator_nodes; /* Aggregators on one node take consecutive ports. */
};

/* Returns once every process has ended. It fails unless every rank exits with 0. */
bool nf_launch(struct nf_launch *launch, struct nf_error *error);

#endif
