/* Runs queries through a model. Queries that wait together run as a batch, one layer at a time. The
 * caller drives it in steps, so that its thread can do other work between them. */
#ifndef NF_INFERENCE_MODEL_ENGINE_H
#define NF_INFERENCE_MODEL_ENGINE_H

#include "inference/model/model.h"
#include "util/meter.h"

/* The caller sets the first three fields, and zeroes the rest. */
struct nf_query {
    const struct nf_tensor *inputs; /* One for each of the model's inputs. */
    struct nf_tensor *outputs;      /* One for each of its outputs. The caller frees them. */
    /* If this is not 0, the inputs are run this many rows at a time, and the outputs are stacked. A
     * model that takes only one row is run that way automatically. */
    int64_t rows;
    struct nf_error error; /* Its status is NETFOLD_OK if nothing failed. */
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

/* Whether a tensor, or each of its pieces if `rows` is not 0, has the input's shape, and values
 * that can be converted to its type. */
bool nf_input_check(const struct nf_input *input, const char *name, const struct nf_tensor *given,
                    int64_t rows, struct nf_error *error);
bool nf_inputs_take_one_row(const struct nf_input *inputs, size_t count);

struct nf_engine;

/* Keeps a pointer to the model. If `photonic` is NULL, the engine is digital. Returns NULL if
 * memory runs out. */
struct nf_engine *nf_engine_create(const struct nf_model *model,
                                   const struct nf_photonic *photonic);
void nf_engine_destroy(struct nf_engine *engine);

/* Queues the query, which must stay valid until a step returns it. Returns false if its inputs do
 * not fit the model. */
bool nf_engine_submit(struct nf_engine *engine, struct nf_query *query);

/* Runs one layer, if there is work. Returns the oldest query if that has ended. */
struct nf_query *nf_engine_step(struct nf_engine *engine);
void nf_engine_set_yield_hook(struct nf_engine *engine, struct nf_yield_hook *yield_hook);
bool nf_engine_is_idle(const struct nf_engine *engine);

/* Whether the next step will only return a query. */
bool nf_engine_has_ended(const struct nf_engine *engine);

/* Runs one query to its end, on an idle engine. Returns whether it succeeded. */
bool nf_engine_run(struct nf_engine *engine, struct nf_query *query, struct nf_meter *meter);

/* Resets the noise and the counts. */
void nf_engine_reset(struct nf_engine *engine);
struct nf_engine_counts nf_engine_counts(const struct nf_engine *engine);

#endif
