#include "proto/direct_fold.h"

#include <string.h>

void nf_direct_fold_init(struct nf_direct_fold *all, uint32_t ranks)
{
    all->kernels = nf_kernels_fastest();
    all->ranks = ranks;
}

void nf_direct_fold_choose(struct nf_direct_fold *all, const struct nf_catalog *catalog,
                           unsigned type, unsigned op)
{
    (void)nf_fold_choose(&all->fold, all->kernels, catalog, type, op);
    all->combine_on_the_left = op < NF_OP_COUNT ? all->fold.kernels->fold_on_the_left[op] : NULL;
    if (op < NF_OP_COUNT && type <= NETFOLD_UINT64)
        all->combine_on_the_left = all->fold.combine; /* On integers, all of them commute. */
}

static void *total_at(struct nf_direct_fold *all, uint32_t depth)
{
    return depth == 0 ? nf_fold_total(&all->fold) : all->totals[depth];
}

/* The total may be either input, which saves a copy. */
static void fold_pair(const struct nf_direct_fold *all, void *total, const char *left,
                      const char *right)
{
    const struct nf_fold *fold = &all->fold;

    if (total == right) {
        all->combine_on_the_left(total, left, fold->count);
        return;
    }
    if (total != left)
        nf_fold_start(fold, total, left, 1);
    nf_fold_add(fold, fold->combine, total, right, 1);
}

/* The totals are a stack of subtrees. After each pair, those of equal size join, as the digits of a
 * binary counter carry. A last rank without a partner joins the smallest. */
static void fold_tile(struct nf_direct_fold *all, size_t offset)
{
    const struct nf_fold *fold = &all->fold;
    uint32_t depth = 0;

    for (uint32_t rank = 0; rank + 1 < all->ranks; rank += 2) {
        fold_pair(all, total_at(all, depth), all->inputs[rank] + offset,
                  all->inputs[rank + 1] + offset);
        for (uint32_t pairs = rank / 2; pairs % 2; pairs /= 2, depth--)
            fold->combine(total_at(all, depth - 1), total_at(all, depth), fold->count);
        depth++;
    }
    if (all->ranks % 2)
        nf_fold_add(fold, fold->combine, total_at(all, depth - 1),
                    all->inputs[all->ranks - 1] + offset, 1);
    for (; depth > 1; depth--)
        fold->combine(total_at(all, depth - 2), total_at(all, depth - 1), fold->count);
    nf_fold_finish(fold, all->ranks, true);
}

/* A total that grows in the output may overwrite only an input of the first pair, and a plugin's
 * must be aligned. */
static bool can_hold_total(const struct nf_direct_fold *all, const char *place)
{
    for (uint32_t rank = all->combine_on_the_left ? 2 : 1; rank < all->ranks; rank++) {
        if (all->inputs[rank] == place)
            return false;
    }
    return place && all->fold.op < NETFOLD_FIRST_PLUGIN_OP;
}

void nf_direct_fold_run(struct nf_direct_fold *all, size_t size, char *output, char *copy)
{
    struct nf_fold *fold = &all->fold;
    size_t tile = NF_DIRECT_TILE / (fold->kernels->widen ? sizeof(float) : fold->size) * fold->size;
    char *home = can_hold_total(all, output) ? output : can_hold_total(all, copy) ? copy : NULL;

    fold->wide = (float *)(void *)all->totals[0];
    for (size_t done = 0; done < size; done += tile) {
        size_t bytes = nf_min(tile, size - done);

        fold->count = bytes / fold->size;
        fold->value = home ? home + done : all->result;
        fold_tile(all, done);
        if (output && output != home)
            memcpy(output + done, fold->value, bytes);
        if (copy && copy != home)
            memcpy(copy + done, fold->value, bytes);
    }
}
