#include "reduce/fold.h"

#include "base/numbers.h"

#include <string.h>

#define CHUNK 256 /* elements widened at a time */

/* What a partial sum of 16-bit floats is divided by while it travels. */
static unsigned travel_divisor(const struct nf_fold *fold, unsigned weight)
{
    if (fold->op != NETFOLD_AVG || weight <= 1)
        return 1;
    return (unsigned)(2 * nf_power_below(weight - 1));
}

void nf_fold_first(const struct nf_fold *fold, const void *input, unsigned weight)
{
    if (fold->kernels->widen)
        fold->kernels->widen(fold->wide, input, fold->count, (float)travel_divisor(fold, weight));
    else
        memcpy(fold->value, input, fold->count * nf_type_size(fold->type));
}

void nf_fold_next(const struct nf_fold *fold, const void *input, unsigned weight)
{
    const struct nf_type_kernels *kernels = fold->kernels;

    if (!kernels->widen) {
        kernels->fold[fold->op](fold->value, input, fold->count);
        return;
    }
    float factor = (float)travel_divisor(fold, weight);
    for (size_t done = 0; done < fold->count; done += CHUNK) {
        float widened[CHUNK];
        size_t count = nf_min(CHUNK, fold->count - done);

        kernels->widen(widened, (const char *)input + 2 * done, count, factor);
        kernels->fold[fold->op](fold->wide + done, widened, count);
    }
}

void nf_fold_finish(const struct nf_fold *fold, unsigned total_weight, bool root)
{
    const struct nf_type_kernels *kernels = fold->kernels;

    if (kernels->narrow) {
        if (fold->op == NETFOLD_AVG)
            kernels->divide(fold->wide, fold->count,
                            root ? total_weight : travel_divisor(fold, total_weight));
        kernels->narrow(fold->value, fold->wide, fold->count);
    } else if (root && fold->op == NETFOLD_AVG) {
        kernels->divide(fold->value, fold->count, total_weight);
    } else if (root && fold->op >= NETFOLD_LAND) {
        kernels->to_truth(fold->value, fold->count);
    }
}
