/* A layer is a node of a model: one of ONNX's operators, with its attributes. */
#ifndef NF_INFERENCE_MODEL_LAYER_H
#define NF_INFERENCE_MODEL_LAYER_H

#include "inference/model/multiplier.h"
#include "inference/model/tensor.h"

#define NF_PORTS_MAX 256      /* The most inputs of a layer, and the most outputs. */
#define NF_OMITTED UINT32_MAX /* Stands for an optional input or output that is left out. */
#define NF_OPSET_MAX 29

struct nf_attribute {
    const char *name;
    char form; /* 'f' float, 'i' integer, 's' text, 'F' and 'I' lists, 't' tensor, '?' any other. */
    const char *text;       /* Set for a text or an integer. */
    struct nf_tensor value; /* Set for every form but a text. */
};

struct nf_layer {
    const struct nf_layer_kind *kind;
    const char *label; /* For example, "node 'fc1' (Gemm)". */
    int64_t opset;
    struct nf_attribute *attributes;
    uint32_t attribute_count;
    uint32_t *inputs; /* Indices into the model's values. */
    uint32_t input_count;
    uint32_t *outputs;
    uint32_t output_count;
};

/* The state of one layer while it runs on one query. Inputs and outputs that are absent are
 * NULL. */
struct nf_pass {
    const struct nf_layer *layer;
    const struct nf_tensor *in[NF_PORTS_MAX];
    struct nf_tensor *out[NF_PORTS_MAX];
    bool fixed; /* The second input is a constant. */
    struct nf_multiplier *multiplier;
    struct nf_tensor scratch[2];
    struct nf_tensor widened[5];
    struct nf_error *error;
};

enum nf_layer_trait {
    NF_ON_FLOATS = 1 << 0, /* It computes only in float32, and narrower types are widened for it. */
    NF_SAME_TYPES = 1 << 1, /* All its inputs must have the same type. */
    NF_MULTIPLIES = 1 << 2,
};

struct nf_layer_kind {
    const char *name;
    bool (*run)(struct nf_pass *pass);
    uint16_t inputs_min;
    uint16_t inputs_max; /* If this is NF_PORTS_MAX, no input may be absent. */
    /* The attributes that it supports, each as "name:form", separated by spaces. "!" marks a
     * required one, "=a|b" lists the supported values, and "@1" names an input that may replace
     * it. */
    const char *attributes;
    unsigned traits;
    /* The first supported opset. In earlier ones, the operator means something else. */
    uint16_t since;
    uint16_t outputs_max; /* 0 means 1. */
    const void *detail;   /* Data for a `run` function that serves several kinds. */
    /* Checks the attributes when the model is loaded. May be NULL. */
    bool (*check)(struct nf_pass *pass);
};

/* Each list ends with a kind that has no name. */
extern const struct nf_layer_kind nf_activation_layers[];
extern const struct nf_layer_kind nf_arithmetic_layers[];
extern const struct nf_layer_kind nf_dense_layers[];
extern const struct nf_layer_kind nf_moving_layers[];
extern const struct nf_layer_kind nf_reducing_layers[];
extern const struct nf_layer_kind nf_shaping_layers[];
extern const struct nf_layer_kind nf_window_layers[];

/* Returns NULL if the operator is not supported. */
const struct nf_layer_kind *nf_layer_kind_named(const char *name);

/* Refuses inputs, outputs and attributes that the layer's kind does not support. The caller adds
 * the layer's label to the error. */
bool nf_layer_check(const struct nf_layer *layer, struct nf_error *error);

/* Runs the layer. Some rows may still wait in the multiplier afterwards, until it is flushed. */
bool nf_pass_run(struct nf_pass *pass);
void nf_pass_free(struct nf_pass *pass);

/* ---- For the kinds ---- */

#define nf_refuse(pass, ...) nf_fail((pass)->error, NETFOLD_ERR_INVALID, __VA_ARGS__)

/* These return an attribute, or NULL or `usual` if the layer does not have it. */
const struct nf_tensor *nf_pass_attribute(const struct nf_pass *pass, const char *name);
int64_t nf_pass_integer(const struct nf_pass *pass, const char *name, int64_t usual);
float nf_pass_real(const struct nf_pass *pass, const char *name, float usual);
const char *nf_pass_text(const struct nf_pass *pass, const char *name, const char *usual);

/* Returns an operand that older opsets give as an attribute and newer ones as an input, or NULL if
 * it is absent. */
const struct nf_tensor *nf_pass_operand(const struct nf_pass *pass, const char *name,
                                        uint32_t input);

/* Converts an axis, which may be negative to count from the end, to an index from the front. */
bool nf_pass_axis(struct nf_pass *pass, int64_t given, uint32_t axes, uint32_t *axis);

/* A list of distinct axes. For nf_pass_axes(), a NULL list means all axes. */
struct nf_axes {
    uint32_t count;
    uint32_t at[NF_TENSOR_AXES];
    unsigned bits;
};
bool nf_pass_axes(struct nf_pass *pass, const struct nf_tensor *list, uint32_t axes,
                  struct nf_axes *chosen);

/* Reads a list of lengths, without checking them. */
bool nf_pass_dims(struct nf_pass *pass, const struct nf_tensor *list, struct nf_dims *shape);

/* Makes the first output, with the first input's type. */
bool nf_pass_make(struct nf_pass *pass, struct nf_dims shape);

#endif
