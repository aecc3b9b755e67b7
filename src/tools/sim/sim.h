/* A deterministic simulator that drives the shipped protocol core. */
#ifndef NF_TOOLS_SIM_SIM_H
#define NF_TOOLS_SIM_SIM_H

#include "tools/sim/leader.h"

struct nf_sim_report {
    nf_time time;      /* simulated, until the last rank had its last result */
    nf_time last_time; /* of that, since the last rank had the result before */
    uint64_t packets;
    uint64_t dropped;
    uint64_t hash; /* of the first result, if that is inexact */
    struct nf_sim_upsets upsets;
    struct nf_counters counters; /* of all hosts together */
};

/* Runs the scenario, and fails if the core breaks one of these rules:
 *  - every rank finishes, with exactly the right result, or with the error for a mismatch;
 *  - every node folds each child's contribution once;
 *  - where the network loses nothing and keeps order, no payload is sent twice. */
bool nf_sim_run(const struct nf_scenario *scenario, struct nf_sim_report *report,
                struct nf_error *error);

#endif
