#ifndef NF_TOOLS_APPS_TRANSPOSE_H
#define NF_TOOLS_APPS_TRANSPOSE_H

#include "tools/apps/npy.h"

/* Rewrites an array of Fortran's order in C's, in bounded memory. `file` becomes a scratch file,
 * and `array` describes that. */
bool nf_array_transpose(struct nf_array *array, struct nf_file *file, struct nf_error *error);

#endif
