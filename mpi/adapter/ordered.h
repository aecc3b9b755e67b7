/* Folds floats over MPI's point-to-point messages, in the order that fold_tree.h describes.
 * ordered_small.c takes the fewest steps, and ordered_large.c sends the fewest bytes. */
#ifndef NF_MPI_ORDERED_H
#define NF_MPI_ORDERED_H

#include "base/numbers.h"
#include "fold_tree.h"
#include "reduce/kernels.h"

/* Between these sizes, timing chooses between the two algorithms. Both give the same bits. */
#define NF_HALVING_BYTES_MIN NF_KIB
#define NF_DOUBLING_BYTES_MAX (32 * NF_KIB)

/* One fold of a vector that is small enough for each message's bytes to fit an int. */
struct nf_ordered {
    const struct nf_fold_tree *tree;
    nf_combine_fn combine;             /* Folds its second operand into the first. */
    nf_combine_fn combine_on_the_left; /* The same, with the second as the left operand. */
    size_t element;                    /* The bytes of an element. */
    size_t count;                      /* The number of elements. */
    const char *input;                 /* It may be the same buffer as the output. */
    char *output;
    int error; /* The first error that MPI returned. */
};

static inline size_t nf_ordered_bytes(const struct nf_ordered *fold)
{
    return fold->count * fold->element;
}

static inline void nf_ordered_check(struct nf_ordered *fold, int result)
{
    fold->error = fold->error == MPI_SUCCESS ? result : fold->error;
}

void nf_ordered_allreduce_small(struct nf_ordered *fold);
void nf_ordered_allreduce_large(struct nf_ordered *fold);

/* The input has `count` elements for each rank, `stride` bytes apart. */
void nf_ordered_reduce_scatter(struct nf_ordered *fold, size_t stride);

#endif
