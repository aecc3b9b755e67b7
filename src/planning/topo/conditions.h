/* The properties of the lab's links other than their rates and delays. The planner ignores them. */
#ifndef NF_PLANNING_TOPO_CONDITIONS_H
#define NF_PLANNING_TOPO_CONDITIONS_H

#include "base/error.h"
#include "base/numbers.h"

#include <stdio.h>

/* The keys of the conditions, to be included in a list of names. */
#define NF_CONDITION_KEYS "mtu", "loss", "queue", "flow", "gso", "ipv6", "police", "burst"
#define NF_CONDITION_COUNT 8

struct nf_conditions {
    uint64_t mtu;
    double loss;          /* The loss rate in each direction of each link. */
    uint64_t queue;       /* The bytes that may queue for a shaped link. */
    uint64_t flow_rate;   /* The cap on one UDP flow's rate, or 0 for none. */
    uint64_t police_rate; /* Each direction of each link drops what exceeds this, unless it is 0. */
    uint64_t police_burst; /* The bytes of that policer's bucket. */
    nf_time delay;         /* Added to each link's own. Only a file has this key. */
    bool gso;              /* Links carry whole GSO batches, and lose them whole. */
    bool ipv6;
};

extern const struct nf_conditions nf_conditions_default;

/* `texts` has the value for each key, or NULL. */
bool nf_conditions_read(struct nf_conditions *conditions, const char *const *texts, bool shaped,
                        struct nf_error *error);

/* Writes the conditions as a line of YAML, unless they are the defaults. */
void nf_conditions_write(const struct nf_conditions *conditions, FILE *file);

#endif
