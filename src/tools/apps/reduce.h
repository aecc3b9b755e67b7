/* Folds an array from each rank's file into one file on rank 0. */
#ifndef NF_TOOLS_APPS_REDUCE_H
#define NF_TOOLS_APPS_REDUCE_H

#include "tools/apps/npy.h"
#include "tools/apps/tool.h"

struct nf_reduction {
    const char *input;
    const char *output;
    netfold_op op;
    const char *plugin;         /* NULL, or the name of an operator that stands for `op` */
    const struct nf_dtype *raw; /* what a file without a header holds; may be NULL */
    const char *weight;         /* NULL, a number, one for each rank, or a file that holds that */
};

bool nf_reduce_files(struct nf_tool *tool, const struct nf_reduction *reduction);

#endif
