/* Inputs whose result is the same in any order of folding, and that result, worked out in plain
 * arithmetic that shares nothing with the kernels. The benchmark and the simulator check with it.
 *
 * Integers vary in every bit, so a contribution that is missing or counted twice shows. Floats are
 * small whole numbers, so that sums are exact. */
#ifndef NF_REDUCE_SAMPLE_H
#define NF_REDUCE_SAMPLE_H

#include "reduce/codec.h"
#include "reduce/quantized.h"

struct nf_sample {
    uint64_t salt; /* Selects the inputs. */
    uint64_t count;
    uint32_t ranks;
    netfold_type type;
    netfold_op op;
    /* Use float32 inputs that are exact as bfloat16, and round the result to bfloat16. */
    bool coarse;
    /* The packets' type of a quantized call, or 0. Its inputs travel exactly on any tree. */
    unsigned quantized;
};

/* Whether a job in these modes needs a coarse sample. */
static inline bool nf_sample_is_coarse(struct nf_modes modes, unsigned type, unsigned op)
{
    return modes.wire == NF_WIRE_BF16 && nf_codec_choose(modes, type, op);
}

void nf_sample_input(const struct nf_sample *sample, uint32_t rank, void *vector);
void nf_sample_result(const struct nf_sample *sample, void *vector);

/* Sets an element of an integer or real type. Integers round towards zero. */
void nf_sample_store(netfold_type type, void *vector, uint64_t index, double value);

#endif
