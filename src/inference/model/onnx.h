/* Reads ONNX files, by ONNX's own schema. */
#ifndef NF_INFERENCE_MODEL_ONNX_H
#define NF_INFERENCE_MODEL_ONNX_H

#include "base/file.h"
#include "inference/model/model.h"

/* Fills in the values, the layers, the inputs and the outputs. */
bool nf_onnx_read(struct nf_model *model, const struct nf_file *file, struct nf_error *error);

/* A tensor's type, from ONNX's number for it. */
bool nf_onnx_type(int64_t number, unsigned *type, struct nf_error *error);

/* External data must lie in the folder of the model at `path`. */
struct Onnx__TensorProto;
bool nf_onnx_tensor(struct nf_tensor *tensor, const struct Onnx__TensorProto *given,
                    const char *path, struct nf_error *error);

#endif
