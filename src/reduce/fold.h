/* Folds the contributions to one block, at one node of a tree.
 *
 * A contribution's weight is the number of ranks that it stands for. Averages need it twice. The
 * root divides by it. And a partial sum of 16-bit floats travels divided by its weight, rounded up
 * to a power of two, so that it stays finite and loses no bit that the sum would have kept. */
#ifndef NF_REDUCE_FOLD_H
#define NF_REDUCE_FOLD_H

#include "reduce/catalog.h"

struct nf_fold {
    const struct nf_type_kernels *kernels; /* Its entries are all NULL for a plugin's operator. */
    nf_combine_fn combine;
    unsigned op;
    unsigned size; /* The bytes of an element. */
    /* The caller sets the rest. */
    size_t count; /* The number of elements. */
    void *value;  /* Receives the outcome. For most types it is also the running total. */
    float *wide;  /* The running total for the 16-bit floats. */
};

/* Sets the first four fields. Returns false if the operator is unknown, or does not apply to the
 * type. */
bool nf_fold_choose(struct nf_fold *fold, const struct nf_kernels *kernels,
                    const struct nf_catalog *catalog, unsigned type, unsigned op);

/* These two work on any running total. It holds float32 for the 16-bit floats, and otherwise the
 * fold's type. */
void nf_fold_start(const struct nf_fold *fold, void *total, const void *input, unsigned weight);
void nf_fold_add(const struct nf_fold *fold, nf_combine_fn combine, void *total, const void *input,
                 unsigned weight);

static inline void *nf_fold_total(const struct nf_fold *fold)
{
    return fold->kernels->widen ? fold->wide : fold->value;
}

static inline void nf_fold_first(const struct nf_fold *fold, const void *input, unsigned weight)
{
    nf_fold_start(fold, nf_fold_total(fold), input, weight);
}

static inline void nf_fold_next(const struct nf_fold *fold, const void *input, unsigned weight)
{
    nf_fold_add(fold, fold->combine, nf_fold_total(fold), input, weight);
}

/* Puts the result in `value` at the root, and elsewhere the contribution for the parent. */
void nf_fold_finish(const struct nf_fold *fold, unsigned total_weight, bool root);

#endif
