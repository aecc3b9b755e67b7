/* What the lab's links are like, beyond their rates. The planner does not look at these. */
#ifndef NF_PLANNING_TOPO_CONDITIONS_H
#define NF_PLANNING_TOPO_CONDITIONS_H

#include "base/error.h"
#include "base/numbers.h"

#include <stdio.h>

/* Their keys, for a list of names. */
#define NF_CONDITION_KEYS "mtu", "loss", "queue", "flow", "gso", "ipv6", "delay"
#define NF_CONDITION_COUNT 7

struct nf_conditions {
    uint64_t mtu;
    double loss;        /* each way on each link */
    uint64_t queue;     /* bytes that may wait for a shaped link */
    uint64_t flow_rate; /* the cap on one UDP flow; 0 is none */
    nf_time delay;      /* each way on each link */
    bool gso;           /* links carry whole batches, and lose them whole */
    bool ipv6;
};

extern const struct nf_conditions nf_conditions_default;

/* `texts` has the value for each key, or NULL. */
bool nf_conditions_read(struct nf_conditions *conditions, const char *const *texts, bool shaped,
                        struct nf_error *error);

/* As a line of YAML, unless they are the default. */
void nf_conditions_write(const struct nf_conditions *conditions, FILE *file);

#endif
