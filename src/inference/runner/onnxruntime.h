/* One model on ONNX Runtime. Only a worker loads the library, and it keeps all until it ends. */
#ifndef NF_INFERENCE_RUNNER_ONNXRUNTIME_H
#define NF_INFERENCE_RUNNER_ONNXRUNTIME_H

#include "inference/query/values.h"

#include <limits.h>

#define NF_ONNXRUNTIME_ADVICE                                                                    \
    "ONNX Runtime was not found: run 'pip install onnxruntime', and set NETFOLD_ONNXRUNTIME to " \
    "that Python's prefix"

/* Finds the library's file without loading it. The path is empty if there is none. This fails only
 * if NETFOLD_ONNXRUNTIME leads to none. */
bool nf_onnxruntime_find(char path[PATH_MAX], struct nf_error *error);

/* Loads the library, and does all else that needs a file. */
struct nf_onnxruntime *nf_onnxruntime_start(const char *library, struct nf_error *error);

bool nf_onnxruntime_load(struct nf_onnxruntime *model, const void *bytes, size_t size, int threads,
                         struct nf_error *error);
netfold_tensor nf_onnxruntime_input_names(const struct nf_onnxruntime *model);

/* Takes `rows` as struct nf_query does. The outputs last until they are released. */
bool nf_onnxruntime_run(struct nf_onnxruntime *model, const struct nf_values *inputs, uint64_t rows,
                        struct nf_values *outputs, struct nf_error *error);
void nf_onnxruntime_release(struct nf_onnxruntime *model);

#endif
