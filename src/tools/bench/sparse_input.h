/* The input of a sparse benchmark: each rank has each index by chance, in rising order. */
#ifndef NF_TOOLS_BENCH_SPARSE_INPUT_H
#define NF_TOOLS_BENCH_SPARSE_INPUT_H

#include "tools/bench/measure.h"

/* Sets `rows`, and fills `indices` and `input`. */
void nf_sparse_input_fill(struct nf_measure *measure);

/* Returns how many rows of `result` are wrong, missing or extra. */
uint64_t nf_sparse_input_count_wrong(const struct nf_measure *measure);

#endif
