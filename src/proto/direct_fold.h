/* Folds vectors that are all at hand, in the order of reduce/pairwise.h. It works tile by tile, so
 * that the running totals stay in the first cache. */
#ifndef NF_PROTO_DIRECT_FOLD_H
#define NF_PROTO_DIRECT_FOLD_H

#include "base/numbers.h"
#include "reduce/fold.h"

#define NF_DIRECT_LEVELS 8
#define NF_DIRECT_RANKS_MAX (1 << NF_DIRECT_LEVELS)
#define NF_DIRECT_TILE 8192 /* The bytes of a running total. */

struct nf_direct_fold {
    const struct nf_kernels *kernels;
    uint32_t ranks;
    struct nf_fold fold;
    nf_combine_fn combine_on_the_left;       /* NULL if the operator has no such kernel. */
    const char *inputs[NF_DIRECT_RANKS_MAX]; /* Each rank's. The caller sets them. */
    _Alignas(NF_CACHE_LINE) char result[NF_DIRECT_TILE];
    char totals[NF_DIRECT_LEVELS][NF_DIRECT_TILE];
};

void nf_direct_fold_init(struct nf_direct_fold *all, uint32_t ranks);

/* The operator must apply to the type, and need no codec. */
void nf_direct_fold_choose(struct nf_direct_fold *all, const struct nf_catalog *catalog,
                           unsigned type, unsigned op);

/* Folds `size` bytes of the inputs into `output` and `copy`, of which one may be NULL. The output
 * may be one of the inputs. */
void nf_direct_fold_run(struct nf_direct_fold *all, size_t size, char *output, char *copy);

#endif
