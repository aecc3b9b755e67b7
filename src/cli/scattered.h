/* The input of a sparse benchmark: each rank has each index by chance, in rising order. */
#ifndef NF_CLI_SCATTERED_H
#define NF_CLI_SCATTERED_H

#include "cli/measure.h"

/* Sets `rows`, and fills `indices` and `input`. */
void nf_scattered_fill(struct nf_measure *measure);

/* The rows of `result` that are wrong, missing or in excess. */
uint64_t nf_scattered_count_wrong(const struct nf_measure *measure);

#endif
