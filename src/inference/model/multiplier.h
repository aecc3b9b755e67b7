/* Layers send their matrix products here, for the digital kernel or the photonic model. Batching
 * consists only of rows of different queries waiting here together. So it works for any model, and
 * no query can reach another's values. */
#ifndef NF_INFERENCE_MODEL_MULTIPLIER_H
#define NF_INFERENCE_MODEL_MULTIPLIER_H

#include "inference/model/photonic.h"

/* A layer's matrices, packed for the engine. A zeroed bank is empty. */
struct nf_bank {
    struct nf_banked {
        bool ready;
        struct nf_matrix digital;
        struct nf_light light;
    } * matrices;
    uint32_t count;
    /* Each layer has its own noise generator, so batching does not change the noise. */
    uint64_t random;
};

/* Called regularly during a long layer, so that its thread can serve its sockets. It may submit
 * queries, but must not step this engine. */
struct nf_yield_hook {
    void (*yield)(struct nf_yield_hook *yield_hook);
};

/* A zeroed multiplier is digital. */
struct nf_multiplier {
    const struct nf_photonic *photonic;
    struct nf_photonic_work work;
    struct nf_bank *bank; /* The bank of the layer that is running. */
    const struct nf_banked *chosen;
    struct nf_row_batch rows;
    struct nf_yield_hook *yield_hook; /* May be NULL. */
};

/* Selects matrix `index` of the layer's `count` matrices for the rows that follow. It packs the
 * weights, unless they are `fixed` and were packed before. */
bool nf_multiplier_choose(struct nf_multiplier *multiplier, uint32_t index, uint32_t count,
                          const struct nf_weights *weights, bool fixed, struct nf_error *error);

/* Queues a row. Its product is added to `output` by the next flush at the latest. */
void nf_multiplier_add(struct nf_multiplier *multiplier, const float *input, float *output);
void nf_multiplier_flush(struct nf_multiplier *multiplier);

static inline void nf_multiplier_yield(const struct nf_multiplier *multiplier)
{
    if (multiplier->yield_hook)
        multiplier->yield_hook->yield(multiplier->yield_hook);
}

void nf_bank_free(struct nf_bank *bank);

#endif
