/* Tensors in .npy files. */
#ifndef NF_CLI_TENSORS_H
#define NF_CLI_TENSORS_H

#include "inference/model/tensor.h"
#include "util/output.h"

bool nf_tensor_load(struct nf_tensor *tensor, const char *path, struct nf_error *error);

/* Writes the tensor, and leaves committing to the caller. bfloat16, which NumPy lacks, becomes
 * float32. */
bool nf_tensor_save(const netfold_tensor *given, struct nf_output *output, struct nf_error *error);

#endif
