/* Runs queries through a model. Those that wait together go through it as a batch, one layer at a
 * time. It is driven in steps, so that its thread can attend to other things between them. */
#ifndef NF_INFERENCE_MODEL_ENGINE_H
#define NF_INFERENCE_MODEL_ENGINE_H

#include "inference/model/model.h"
#include "util/meter.h"

/* The caller sets the first three fields, and zeroes the rest. */
struct nf_query {
    const struct nf_tensor *inputs; /* one for each of the model's */
    struct nf_tensor *outputs;      /* the same; they are the caller's to free */
    /* If not 0, the inputs go through this many rows at a time, and the outputs are stacked. A
     * model that takes one row gets that without asking. */
    int64_t rows;
    struct nf_error error; /* its status is NETFOLD_OK if nothing failed */
    int64_t pieces;
    int64_t begun;
    int64_t ended;
    struct nf_query *next;
};

struct nf_engine_counts {
    uint64_t batches;
    uint64_t pieces;
    struct nf_photonic_work work;
};

struct nf_engine;

/* Keeps the model. Without `photonic` it is digital. Returns NULL without memory. */
struct nf_engine *nf_engine_create(const struct nf_model *model,
                                   const struct nf_photonic *photonic);
void nf_engine_destroy(struct nf_engine *engine);

/* Keeps the query until a step returns it. False if its inputs do not fit the model. */
bool nf_engine_submit(struct nf_engine *engine, struct nf_query *query);

/* Runs one layer, if there is work. Returns the oldest query if that has ended. */
struct nf_query *nf_engine_step(struct nf_engine *engine);
void nf_engine_set_yield_hook(struct nf_engine *engine, struct nf_yield_hook *yield_hook);
bool nf_engine_is_idle(const struct nf_engine *engine);

/* Whether the next step will only return a query. */
bool nf_engine_has_ended(const struct nf_engine *engine);

/* Submits and steps, on an engine that is idle. Returns whether it succeeded. */
bool nf_engine_run(struct nf_engine *engine, struct nf_query *query, struct nf_meter *meter);

/* Starts the noise and the counts afresh. */
void nf_engine_reset(struct nf_engine *engine);
struct nf_engine_counts nf_engine_counts(const struct nf_engine *engine);

#endif
