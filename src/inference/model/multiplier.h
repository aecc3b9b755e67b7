/* Where layers send their matrix products: to the digital kernel, or to the photonic model. Rows of
 * different queries wait here together, which is all that batching is. So it suits any model, and
 * no query can reach another's values. */
#ifndef NF_INFERENCE_MODEL_MULTIPLIER_H
#define NF_INFERENCE_MODEL_MULTIPLIER_H

#include "inference/model/photonic.h"

/* A layer's matrices, in the engine's form. Zero is empty. */
struct nf_bank {
    struct nf_banked {
        bool ready;
        struct nf_matrix digital;
        struct nf_light light;
    } * matrices;
    uint32_t count;
    uint64_t random; /* each layer has its own noise, so batching does not change it */
};

/* Someone who must not go unheard during a long layer. It may submit queries, and take no step. */
struct nf_yield_hook {
    void (*yield)(struct nf_yield_hook *yield_hook);
};

/* Zero is a digital one. */
struct nf_multiplier {
    const struct nf_photonic *photonic;
    struct nf_photonic_work work;
    struct nf_bank *bank; /* of the layer that is running */
    const struct nf_banked *chosen;
    struct nf_row_batch rows;
    struct nf_yield_hook *yield_hook; /* or NULL */
};

/* Picks matrix `index` of the layer's `count` for the rows that follow. It reads the weights unless
 * they are `fixed`, and it has read them before. */
bool nf_multiplier_choose(struct nf_multiplier *multiplier, uint32_t index, uint32_t count,
                          const struct nf_weights *weights, bool fixed, struct nf_error *error);

/* By the next flush, the output has gained the input's product. */
void nf_multiplier_add(struct nf_multiplier *multiplier, const float *input, float *output);
void nf_multiplier_flush(struct nf_multiplier *multiplier);

static inline void nf_multiplier_attend(const struct nf_multiplier *multiplier)
{
    if (multiplier->yield_hook)
        multiplier->yield_hook->yield(multiplier->yield_hook);
}

void nf_bank_free(struct nf_bank *bank);

#endif
