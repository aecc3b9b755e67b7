/* A stub for the ONNX reader, in a build without protobuf-c or ONNX's schema. */
#include "inference/model/onnx.h"

#ifndef NF_HAS_PROTOBUF
bool nf_onnx_type(int64_t number, unsigned *type, struct nf_error *error)
{
    (void)number;
    (void)type;
    return nf_onnx_read(NULL, NULL, error);
}

bool nf_onnx_embed(struct nf_onnx_bytes *bytes, const struct nf_file *file, struct nf_error *error)
{
    (void)bytes;
    return nf_onnx_read(NULL, file, error);
}

bool nf_onnx_read(struct nf_model *model, const struct nf_file *file, struct nf_error *error)
{
    (void)model;
    (void)file;
    return nf_fail(
        error, NETFOLD_ERR_INVALID,
        "this netfold was built without protobuf-c or ONNX's schema, so it reads no model");
}
#endif
