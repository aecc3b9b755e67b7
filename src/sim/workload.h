/* The operations of a simulation. */
#ifndef NF_SIM_WORKLOAD_H
#define NF_SIM_WORKLOAD_H

#include "proto/operation.h"
#include "sim/scenario.h"

struct nf_sim_call {
    struct nf_operation shape; /* what all ranks pass, without the buffers */
    uint64_t salt;
    char *expected; /* the whole vector */
};

/* One rank's part in a call. */
struct nf_sim_part {
    struct nf_operation operation;
    char *input;  /* the whole vector */
    char *output; /* NULL in place */
};

/* Draws operation number `index`. The caller frees `expected`. False without memory. */
bool nf_sim_call_draw(struct nf_sim_call *call, const struct nf_scenario *scenario, uint32_t index);

/* The call with one of its arguments changed. */
struct nf_sim_call nf_sim_spoil(struct nf_sim_call call);

/* False without memory. Release the part even then. */
bool nf_sim_part_prepare(struct nf_sim_part *part, const struct nf_sim_call *call, uint32_t rank,
                         uint32_t ranks, bool in_place);
bool nf_sim_part_is_right(const struct nf_sim_part *part, const struct nf_sim_call *call);
void nf_sim_part_release(struct nf_sim_part *part);

#endif
