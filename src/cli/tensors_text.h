/* Tensors of strings in .npy files, where each takes as many UTF-32 characters as the longest. */
#ifndef NF_CLI_TENSORS_TEXT_H
#define NF_CLI_TENSORS_TEXT_H

#include "inference/model/tensor.h"
#include "tools/apps/npy.h"
#include "util/output.h"

bool nf_strings_load(struct nf_tensor *tensor, struct nf_dims shape, const struct nf_array *array,
                     const struct nf_file *file, struct nf_error *error);
bool nf_strings_save(const netfold_tensor *tensor, struct nf_output *output,
                     struct nf_error *error);

#endif
