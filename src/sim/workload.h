/* The operations of a simulation. */
#ifndef NF_SIM_WORKLOAD_H
#define NF_SIM_WORKLOAD_H

#include "reduce/sample.h"
#include "sim/scenario.h"

struct nf_sim_call {
    struct nf_sample sample;
    void *expected;
};

/* Draws operation number `index`. The caller frees `expected`. False without memory. */
bool nf_sim_call_draw(struct nf_sim_call *call, const struct nf_scenario *scenario, uint32_t index);

/* The sample with its count, type or operator changed. */
struct nf_sample nf_sim_spoil(struct nf_sample sample);

#endif
