/* A layer is a node of a model: one of ONNX's operators, with its attributes. */
#ifndef NF_INFERENCE_MODEL_LAYER_H
#define NF_INFERENCE_MODEL_LAYER_H

#include "inference/model/multiplier.h"
#include "inference/model/tensor.h"

#define NF_PORTS_MAX 256      /* a layer's inputs, and its outputs */
#define NF_OMITTED UINT32_MAX /* an optional one that is left out */
#define NF_OPSET_MAX 29

struct nf_attribute {
    const char *name;
    char form;              /* f float, i integer, s text, F and I lists, t tensor, ? any other */
    const char *text;       /* of a text or an integer */
    struct nf_tensor value; /* of all but a text */
};

struct nf_layer {
    const struct nf_layer_kind *kind;
    const char *label; /* such as "node 'fc1' (Gemm)" */
    int64_t opset;
    struct nf_attribute *attributes;
    uint32_t attribute_count;
    uint32_t *inputs; /* values of the graph */
    uint32_t input_count;
    uint32_t *outputs;
    uint32_t output_count;
};

/* A layer at work on one query. Ports that are absent, or lie past the layer's, are NULL. */
struct nf_pass {
    const struct nf_layer *layer;
    const struct nf_tensor *in[NF_PORTS_MAX];
    struct nf_tensor *out[NF_PORTS_MAX];
    bool fixed; /* the second input is a constant */
    struct nf_multiplier *multiplier;
    struct nf_tensor scratch[2];
    struct nf_tensor widened[5];
    struct nf_error *error;
};

enum nf_layer_trait {
    NF_ON_FLOATS = 1 << 0,  /* it sees float32 alone: narrower types are widened for it */
    NF_SAME_TYPES = 1 << 1, /* of all its inputs */
    NF_MULTIPLIES = 1 << 2,
};

struct nf_layer_kind {
    const char *name;
    bool (*run)(struct nf_pass *pass);
    uint16_t inputs_min;
    uint16_t inputs_max; /* with NF_PORTS_MAX, none may be absent */
    /* All that it understands, as "name:form" with spaces between. "!" marks one that is needed,
     * "=a|b" lists the values that are supported, and "@1" names the input that may replace it. */
    const char *attributes;
    unsigned traits;
    uint16_t since;                      /* the opset; before that, it meant something else */
    uint16_t outputs_max;                /* 0 for 1 */
    const void *detail;                  /* for a `run` that serves several kinds */
    bool (*check)(struct nf_pass *pass); /* of the attributes, at load; or NULL */
};

/* Each ends with a kind that has no name. */
extern const struct nf_layer_kind nf_activation_layers[];
extern const struct nf_layer_kind nf_arithmetic_layers[];
extern const struct nf_layer_kind nf_dense_layers[];
extern const struct nf_layer_kind nf_moving_layers[];
extern const struct nf_layer_kind nf_reducing_layers[];
extern const struct nf_layer_kind nf_shaping_layers[];
extern const struct nf_layer_kind nf_window_layers[];

/* NULL if the operator is not supported. */
const struct nf_layer_kind *nf_layer_kind_named(const char *name);

/* Refuses whatever its kind would not understand. The caller adds the label to the error. */
bool nf_layer_check(const struct nf_layer *layer, struct nf_error *error);

/* Rows may be left waiting in the multiplier. */
bool nf_pass_run(struct nf_pass *pass);
void nf_pass_free(struct nf_pass *pass);

/* ---- For the kinds ---- */

#define nf_refuse(pass, ...) nf_fail((pass)->error, NETFOLD_ERR_INVALID, __VA_ARGS__)

/* An attribute, or NULL or `usual` if the layer does not have it. */
const struct nf_tensor *nf_pass_attribute(const struct nf_pass *pass, const char *name);
int64_t nf_pass_integer(const struct nf_pass *pass, const char *name, int64_t usual);
float nf_pass_real(const struct nf_pass *pass, const char *name, float usual);
const char *nf_pass_text(const struct nf_pass *pass, const char *name, const char *usual);

/* What older opsets give as an attribute, and newer ones as an input. NULL if it is neither. */
const struct nf_tensor *nf_pass_operand(const struct nf_pass *pass, const char *name,
                                        uint32_t input);

/* An axis from -`axes` up to `axes`, counted from the front. */
bool nf_pass_axis(struct nf_pass *pass, int64_t given, uint32_t axes, uint32_t *axis);

/* A list of such, of which none comes twice. NULL stands for all. */
struct nf_axes {
    uint32_t count;
    uint32_t at[NF_TENSOR_AXES];
    unsigned bits;
};
bool nf_pass_axes(struct nf_pass *pass, const struct nf_tensor *list, uint32_t axes,
                  struct nf_axes *chosen);

/* Reads a list of lengths. They are not checked. */
bool nf_pass_dims(struct nf_pass *pass, const struct nf_tensor *list, struct nf_dims *shape);

/* Makes the first output, with the first input's type. */
bool nf_pass_make(struct nf_pass *pass, struct nf_dims shape);

#endif
