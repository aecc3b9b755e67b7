/* Turns netfold's values into ONNX Runtime's, and back. */
#ifndef NF_INFERENCE_RUNNER_ONNXRUNTIME_VALUES_H
#define NF_INFERENCE_RUNNER_ONNXRUNTIME_VALUES_H

#include "inference/model/model.h"
#include "inference/query/values.h"
#include "inference/runner/onnxruntime_abi.h"

struct nf_ort_context {
    struct nf_ort_api api;
    nf_ort allocator;
    nf_ort memory;
    struct nf_error *error;
    /* These two hold what one run has made. */
    struct nf_arena arena;
    NF_LIST(nf_ort) values;
};

/* Calls an entry, and yields whether it has succeeded. */
#define NF_ORT_CALL(context, name, ...) nf_ort_check(context, (context)->api.name(__VA_ARGS__))

bool nf_ort_check(struct nf_ort_context *context, nf_ort status);

/* Frees what the run has made. A value that was not made here must be handed over. */
void nf_ort_hand_over(struct nf_ort_context *context, nf_ort value);
void nf_ort_release(struct nf_ort_context *context);

/* What an input takes. */
struct nf_ort_port {
    int kind;
    int element; /* ONNX's number for the type of its elements, or 0 if that is unknown. */
};

bool nf_ort_describe(struct nf_ort_context *context, nf_ort type, struct nf_ort_port *port,
                     struct nf_input *input);

/* Checks and converts the elements as the built-in engine does. The result may borrow them. */
bool nf_ort_import(struct nf_ort_context *context, struct nf_ort_port port,
                   const struct nf_input *input, const char *name, const netfold_value *given,
                   nf_ort *value);

/* Appends the value to the outputs, or each of its items if it is a sequence of tensors. */
bool nf_ort_export(struct nf_ort_context *context, nf_ort value, const char *name,
                   struct nf_values *outputs);

#endif
