/* `netfold sim TOPOLOGY`: one job's time and traffic. */
#ifndef NF_CLI_SIMULATE_H
#define NF_CLI_SIMULATE_H

#include "cli/network.h"

struct nf_simulation {
    struct nf_network_flags flags;
    uint64_t bytes; /* In these three, 0 gives the default. */
    uint64_t operations;
    uint64_t lanes;
    bool json;
};

/* Returns the exit status. */
int nf_simulate(const char *source, const struct nf_simulation *simulation);

#endif
