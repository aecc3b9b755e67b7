/* A model: its layers, in an order in which they can run, and the values between them. */
#ifndef NF_INFERENCE_MODEL_MODEL_H
#define NF_INFERENCE_MODEL_MODEL_H

#include "inference/model/layer.h"
#include "util/arena.h"

/* The limit for a model's constants, and separately for a batch. */
#define NF_MODEL_MEMORY_MAX (4096 * NF_MIB)
#define NF_MODEL_DIGEST_SIZE 32

struct nf_value {
    const char *name;
    bool defined;
    bool constant;
    struct nf_tensor tensor; /* Set only for a constant. */
    /* The layer that produces it, or NF_OMITTED. Used only for sorting the layers. */
    uint32_t producer;
    /* Its index among a query's tensors. Values that are never live together share one. */
    uint32_t place;
};

struct nf_input {
    uint32_t value;
    unsigned type;
    bool shaped;
    struct nf_dims shape; /* A dynamic length is -1. */
};

/* A zeroed model is empty. */
struct nf_model {
    struct nf_arena arena;
    NF_LIST(struct nf_value) values;
    NF_LIST(struct nf_layer) layers; /* These are in the file's order. */
    nf_numbers order; /* The layers that depend on an input, in the order of execution. */
    NF_LIST(struct nf_input) inputs;
    nf_numbers outputs;
    uint32_t places;
    uint64_t memory;
    /* The SHA-256 of its file, followed by its external data. */
    uint8_t digest[NF_MODEL_DIGEST_SIZE];
};

/* Reads an ONNX file, which errors name. Free the model even if this fails. */
bool nf_model_load(struct nf_model *model, const char *path, struct nf_error *error);
void nf_model_free(struct nf_model *model);

/* Counts a new constant against the limit. */
bool nf_model_hold(struct nf_model *model, const struct nf_tensor *tensor, struct nf_error *error);

/* Points the pass at a layer's values. Those that are not constant lie in `places`. */
void nf_model_bind(const struct nf_model *model, const struct nf_layer *layer,
                   struct nf_tensor *places, struct nf_pass *pass);

static inline struct nf_tensor *nf_model_tensor(const struct nf_model *model, uint32_t index,
                                                struct nf_tensor *places)
{
    struct nf_value *value = &model->values.at[index];

    return value->constant ? &value->tensor : &places[value->place];
}

#endif
