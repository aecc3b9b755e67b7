/* Inputs whose result is the same in any order of folding, and that result, worked out in plain
 * arithmetic that shares nothing with the kernels. The benchmark and the simulator check with it.
 *
 * Integers vary in every bit, so a contribution that is missing or counted twice shows. Floats are
 * small whole numbers, so that sums are exact. */
#ifndef NF_REDUCE_SAMPLE_H
#define NF_REDUCE_SAMPLE_H

#include "reduce/types.h"

struct nf_sample {
    uint64_t salt; /* picks the inputs */
    uint64_t count;
    uint32_t ranks;
    netfold_type type;
    netfold_op op;
};

void nf_sample_input(const struct nf_sample *sample, uint32_t rank, void *vector);
void nf_sample_result(const struct nf_sample *sample, void *vector);

#endif
