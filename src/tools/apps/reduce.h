/* Folds an array from each rank's file into one file on rank 0. */
#ifndef NF_TOOLS_APPS_REDUCE_H
#define NF_TOOLS_APPS_REDUCE_H

#include "tools/apps/npy.h"
#include "tools/apps/tool.h"

struct nf_reduction {
    const char *input;
    const char *output;
    netfold_op op;
    const char *plugin; /* The name of a plugin's operator to use instead of `op`, or NULL. */
    const struct nf_dtype *raw; /* The type in a file without a header. May be NULL. */
    const char *weight; /* NULL, one number, a number for each rank, or a file that holds either. */
};

bool nf_reduce_files(struct nf_tool *tool, const struct nf_reduction *reduction);

#endif
