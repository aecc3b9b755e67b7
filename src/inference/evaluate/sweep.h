/* Measures a classifier's accuracy on the photonic engine, over photon counts and resolutions.
 *
 * The caller loads the model, sets `input`, runs the digital engine, sets `labels` if there are
 * any, and then runs the photonic engine. */
#ifndef NF_INFERENCE_EVALUATE_SWEEP_H
#define NF_INFERENCE_EVALUATE_SWEEP_H

#include "inference/evaluate/curves.h"
#include "inference/model/engine.h"

struct nf_sweep {
    const char *model_path;
    const char *labels_path;     /* If NULL, the digital engine's answers serve as the labels. */
    struct nf_photonic photonic; /* The settings that are not swept. */
    struct nf_model model;
    struct nf_tensor input;
    struct nf_tensor labels;
    struct nf_tensor scores; /* The output of the latest run. */
    struct nf_curves curves; /* The caller sets the photons and the bits. */
    struct nf_photonic_work work[NF_SWEEP_BITS_MAX][NF_SWEEP_PHOTONS_MAX];
};

bool nf_sweep_load_model(struct nf_sweep *sweep, struct nf_error *error);
bool nf_sweep_run_digital(struct nf_sweep *sweep, struct nf_error *error);
bool nf_sweep_run_photonic(struct nf_sweep *sweep, struct nf_error *error);
void nf_sweep_free(struct nf_sweep *sweep);

/* The engine's settings at one point. The indices are into the curves' bits and photons. */
struct nf_photonic nf_sweep_settings(const struct nf_sweep *sweep, uint32_t bits, uint32_t photons);

#endif
