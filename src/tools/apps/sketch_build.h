#ifndef NF_TOOLS_APPS_SKETCH_BUILD_H
#define NF_TOOLS_APPS_SKETCH_BUILD_H

#include "tools/apps/items.h"
#include "tools/apps/sketch.h"

/* Adds each rank's items to its empty sketch, and merges them all into rank 0's. Each rank proposes
 * its candidates for heavy keys, and rank 0 keeps those that the merged counters confirm. So the
 * list is that of one rank reading all the data, unless a candidate's count breaks its bound. */
bool nf_sketch_build(struct nf_sketch *sketch, struct nf_items *items);

/* The same for each rank's saved sketches, whose list ends with NULL. `sketch` must be zeroed. Free
 * it even on failure. */
bool nf_sketch_merge(struct nf_sketch *sketch, char *const *paths, struct nf_tool *tool);

#endif
