/* Folds a node's children in a fixed tree, whatever the order in which they arrive: 0 with 1, 2
 * with 3, then those two, and so on. The lower child is always the left operand.
 *
 * The second of two siblings to arrive folds the pair. So each pair needs at most one buffer, and a
 * subtree's total lies in that of its first pair. */
#ifndef NF_REDUCE_PAIRWISE_H
#define NF_REDUCE_PAIRWISE_H

#include "reduce/fold.h"

#define NF_PAIRWISE_BYTES_MAX 9000 /* The largest contribution. */

#define NF_NO_BUFFER UINT32_MAX

/* The buffers that a node's trees share. The one that was freed last is taken first, so that few
 * pages are touched, and those are in the cache. */
struct nf_buffers {
    char *memory;
    uint32_t *stack; /* The numbers of the free buffers. */
    uint32_t free_count;
    uint32_t size; /* The bytes of each buffer, enough for the elements as running totals. */
};

struct nf_pairwise {
    const struct nf_fold *fold;
    struct nf_buffers *buffers; /* It must have a buffer available for each pair. */
    uint32_t *held;             /* Each pair's buffer, or NF_NO_BUFFER. */
    uint32_t children;
    uint64_t arrived; /* A bit for each child that has been added. */
    uint64_t given;   /* A bit for each of those that had an input. */
};

static inline uint32_t nf_pairwise_pairs(uint32_t children)
{
    return (children + 1) / 2;
}

/* Where a pair's total lies. The first pair's is the fold's `value`, except for 16-bit floats. */
void *nf_pairwise_total(const struct nf_pairwise *tree, uint32_t pair);

/* The buffer that a pair holds, and a new one for a pair that holds none. `fold` need not be set.
 */
void *nf_pairwise_buffer(const struct nf_pairwise *tree, uint32_t pair);
void *nf_pairwise_take_buffer(const struct nf_pairwise *tree, uint32_t pair);

/* Returns the buffers that the tree still holds. `fold` need not be set. */
void nf_pairwise_release(const struct nf_pairwise *tree);

/* `input` is NULL for a child that has none. After the last child, the first pair has the total
 * of all. */
void nf_pairwise_add(const struct nf_pairwise *tree, uint32_t child, const void *input,
                     unsigned weight);

#endif
