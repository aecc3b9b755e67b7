/* The weights of a mean. */
#ifndef NF_TOOLS_APPS_WEIGHTS_H
#define NF_TOOLS_APPS_WEIGHTS_H

#include "tools/apps/tool.h"

/* Gives each of this rank's `count` inputs its share of all ranks' weights. `given` is a number for
 * each of them, a number for each input of each rank, or a file that holds either. Every rank must
 * call it. */
bool nf_weights_share(struct nf_tool *tool, const char *given, uint32_t count, double *shares);

#endif
