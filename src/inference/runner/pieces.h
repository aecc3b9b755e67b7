/* Runs a model on a few rows at a time, and stacks the outputs. */
#ifndef NF_INFERENCE_RUNNER_PIECES_H
#define NF_INFERENCE_RUNNER_PIECES_H

#include "inference/query/values.h"
#include "util/arena.h"
#include "util/meter.h"

struct nf_pieces {
    /* Its outputs need last only until its next call. */
    bool (*run)(void *context, const struct nf_values *inputs, struct nf_values *outputs,
                struct nf_error *error);
    void *context;
    uint64_t rows;          /* In a piece, or 0 for all. */
    struct nf_arena *arena; /* For the stacked outputs. */
    struct nf_meter *meter;
};

bool nf_pieces_run(const struct nf_pieces *pieces, const struct nf_values *inputs,
                   struct nf_values *outputs, struct nf_error *error);

#endif
