/* Exact counts of all ranks' items. */
#ifndef NF_TOOLS_APPS_COUNT_H
#define NF_TOOLS_APPS_COUNT_H

#include "tools/apps/items.h"
#include "tools/apps/runs.h"

/* Each rank gathers up to `slots` different keys at a time. On rank 0, `runs` gets the counts. */
bool nf_count_items(struct nf_items *items, uint64_t slots, struct nf_runs *runs);

#endif
