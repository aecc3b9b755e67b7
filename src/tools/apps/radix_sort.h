#ifndef NF_TOOLS_APPS_RADIX_SORT_H
#define NF_TOOLS_APPS_RADIX_SORT_H

#include <netfold/netfold.h>

/* Sorts pairs into the order of nf_compare_keys(). It takes 56 more bytes a pair meanwhile. */
void nf_radix_sort(netfold_pair *pairs, uint32_t count);

#endif
