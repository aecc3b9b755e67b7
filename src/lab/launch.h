/* Runs a command as the ranks of one job, beside aggregators of its own. */
#ifndef NF_LAB_LAUNCH_H
#define NF_LAB_LAUNCH_H

#include "agg/daemon.h"

struct nf_launch {
    char **command;
    uint32_t ranks;
    uint32_t per_host; /* ranks */
    bool once;         /* start only the first, and not as a rank */
    uint32_t aggregators;
    struct nf_agg_config agg; /* the first; the others take the next ports. Its key is filled in */
    const char *interface;
    struct nf_address master; /* rank 0's host; port 0 picks a free port */
    /* In a rank's process, before its command. NULL does nothing. */
    bool (*enter)(uint32_t host, struct nf_error *error);
};

/* Returns once every process has ended. It fails unless every rank exits with 0. */
bool nf_launch(struct nf_launch *launch, struct nf_error *error);

#endif
