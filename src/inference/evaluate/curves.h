/* A sweep's results, and their chart. */
#ifndef NF_INFERENCE_EVALUATE_CURVES_H
#define NF_INFERENCE_EVALUATE_CURVES_H

#include "base/numbers.h"

#include <stdio.h>

#define NF_SWEEP_PHOTONS_MAX 64
#define NF_SWEEP_BITS_MAX 8

struct nf_curves {
    const char *title;
    double digital;
    double photons[NF_SWEEP_PHOTONS_MAX]; /* These are in ascending order. */
    uint32_t photon_count;
    uint64_t bits[NF_SWEEP_BITS_MAX];
    uint32_t bit_count;
    double shares[NF_SWEEP_BITS_MAX][NF_SWEEP_PHOTONS_MAX];
};

void nf_curves_draw(const struct nf_curves *curves, FILE *to);

#endif
