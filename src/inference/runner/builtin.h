/* The runner of the digital and the photonic engine. */
#ifndef NF_INFERENCE_RUNNER_BUILTIN_H
#define NF_INFERENCE_RUNNER_BUILTIN_H

#include "inference/runner/runner.h"

struct nf_builtin {
    struct nf_runner runner;
    struct nf_model model;
    struct nf_engine *engine;
};

/* If `photonic` is NULL, the engine is digital. */
struct nf_builtin *nf_builtin_open(const char *path, const struct nf_photonic *photonic,
                                   uint64_t data_max, struct nf_error *error);

#endif
