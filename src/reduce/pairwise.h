/* Folds a node's children in a fixed tree, whatever the order in which they arrive: 0 with 1, 2
 * with 3, then those two, and so on. The lower child is always the left operand.
 *
 * The second of two siblings to arrive folds the pair. So each pair needs one buffer, and a
 * subtree's total lies in that of its first pair. */
#ifndef NF_REDUCE_PAIRWISE_H
#define NF_REDUCE_PAIRWISE_H

#include "reduce/fold.h"

#define NF_PAIRWISE_BYTES_MAX 9000 /* of a contribution */

struct nf_pairwise {
    const struct nf_fold *fold; /* its `wide` is the start of the buffers */
    uint32_t block;             /* the bytes of a buffer, which must hold the elements as totals */
    uint32_t children;
    uint64_t arrived; /* a bit for each child that has been added */
    uint64_t given;   /* those of them that had an input */
};

/* The first of them is `value`, except for the 16-bit floats. */
static inline uint32_t nf_pairwise_buffers(uint32_t children)
{
    return (children + 1) / 2;
}

/* `input` is NULL for a child that has none. After the last child, the fold is ready for
 * nf_fold_finish(). */
void nf_pairwise_add(const struct nf_pairwise *tree, uint32_t child, const void *input,
                     unsigned weight);

#endif
