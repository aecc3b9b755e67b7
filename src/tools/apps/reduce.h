/* Folds the arrays or checkpoints in the ranks' files into one on rank 0. */
#ifndef NF_TOOLS_APPS_REDUCE_H
#define NF_TOOLS_APPS_REDUCE_H

#include "tools/apps/npy.h"
#include "tools/apps/tool.h"

struct nf_reduction {
    char *const *inputs;
    uint32_t input_count; /* It is the same on every rank. */
    const char *output;
    netfold_op op;
    const char *plugin; /* The name of a plugin's operator to use instead of `op`, or NULL. */
    const struct nf_dtype *raw; /* The type in a file without a header. May be NULL. */
    bool always_raw;            /* A file is raw even if it looks like another format. */
    bool rounds;        /* A checkpoint's integers and 8-bit floats get their rounded mean. */
    const char *weight; /* NULL, or as for nf_weights_share(). */
};

bool nf_reduce_files(struct nf_tool *tool, const struct nf_reduction *reduction);

#endif
