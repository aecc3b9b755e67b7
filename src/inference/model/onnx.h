/* Reads ONNX files, by ONNX's own schema. */
#ifndef NF_INFERENCE_MODEL_ONNX_H
#define NF_INFERENCE_MODEL_ONNX_H

#include "base/file.h"
#include "inference/model/model.h"

#include <limits.h>

#define NF_ONNX_FILE_MAX (2048 * NF_MIB - 1) /* This is protobuf's own limit. */
#define NF_ONNX_TO_THE_END UINT64_MAX

/* The caller frees them, even after a failure. */
struct nf_onnx_bytes {
    uint8_t *at;
    size_t size;
};

bool nf_onnx_read_bytes(struct nf_onnx_bytes *bytes, const struct nf_file *file,
                        struct nf_error *error);

/* Gives the bytes of a model that has all its tensors in itself. */
bool nf_onnx_embed(struct nf_onnx_bytes *bytes, const struct nf_file *file, struct nf_error *error);

/* Decodes within limits on nesting and memory. The result is freed as by the default allocator. */
struct Onnx__ModelProto *nf_onnx_unpack(const struct nf_onnx_bytes *bytes, struct nf_error *error);

/* Fills in the values, the layers, the inputs and the outputs. */
bool nf_onnx_read(struct nf_model *model, const struct nf_file *file, struct nf_error *error);

/* A tensor's type, from ONNX's number for it. */
bool nf_onnx_type(int64_t number, unsigned *type, struct nf_error *error);

/* External data must lie in the folder of the model at `path`. */
struct Onnx__TensorProto;
bool nf_onnx_tensor(struct nf_tensor *tensor, const struct Onnx__TensorProto *given,
                    const char *path, struct nf_error *error);

struct nf_onnx_external {
    /* The caller sets this to the tensor's size, or to NF_ONNX_TO_THE_END. The model may differ. */
    uint64_t length;
    uint64_t offset;
    struct nf_file file; /* Close it even after a failure. */
    char found[PATH_MAX];
};

bool nf_onnx_open_external(struct nf_onnx_external *external, const struct Onnx__TensorProto *given,
                           const char *path, struct nf_error *error);

#endif
