#ifndef NF_TOOLS_APPS_SKETCH_FILE_H
#define NF_TOOLS_APPS_SKETCH_FILE_H

#include "tools/apps/sketch.h"
#include "util/output.h"

/* It does not commit the output. */
bool nf_sketch_save(const struct nf_sketch *sketch, struct nf_output *output,
                    struct nf_error *error);

/* `sketch` must be zeroed. Free it even on failure. */
bool nf_sketch_load(struct nf_sketch *sketch, const char *path, struct nf_error *error);

#endif
