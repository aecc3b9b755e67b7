/* NCCL's ring over the plugin's net, which is what a job gets without CollNet. The processor does
 * the folding that a GPU would do. */
#ifndef NCCL_RING_H
#define NCCL_RING_H

#include "rank.h"

/* As in NCCL, a vector goes in slices of this size, with this many outstanding. */
#define SLICE_SIZE ((size_t)512 * 1024)
#define DEPTH 8

/* The ranks swap their handles in `folder`. */
void ring_join(const char *folder, int rank, int ranks);

/* Makes an allreduce, an allgather or a reduce-scatter. */
void ring_call(const struct order *order, char *input, char *output);

#endif
