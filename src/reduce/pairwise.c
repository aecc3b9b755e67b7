#include "reduce/pairwise.h"

#include "base/numbers.h"

#include <string.h>

static void *buffer_of(const struct nf_pairwise *tree, uint32_t child)
{
    char *buffers = (char *)tree->fold->wide;
    size_t pair = child / 2;

    if (tree->fold->kernels->widen)
        return buffers + pair * 2 * tree->block;
    return pair == 0 ? tree->fold->value : buffers + (pair - 1) * tree->block;
}

static struct nf_fold fold_into(const struct nf_pairwise *tree, void *buffer)
{
    struct nf_fold fold = *tree->fold;

    fold.value = fold.wide = buffer;
    return fold;
}

/* The right sibling came first, and has the buffer. */
static void add_on_the_left(const struct nf_pairwise *tree, void *buffer, const void *input,
                            unsigned weight)
{
    _Alignas(NF_CACHE_LINE) char left[2 * NF_PAIRWISE_BYTES_MAX];
    struct nf_fold fold = fold_into(tree, left);

    nf_fold_first(&fold, input, weight);
    fold.combine(left, buffer, fold.count);
    memcpy(buffer, left, fold.count * (fold.kernels->widen ? sizeof(float) : fold.size));
}

/* Whether the `width` children from `first` on, as far as there are any, are among `arrived`. */
static bool is_whole(const struct nf_pairwise *tree, uint64_t arrived, uint32_t first,
                     uint32_t width)
{
    uint64_t members = UINT64_MAX >> (64 - nf_min(width, tree->children - first));

    return (arrived >> first & members) == members;
}

void nf_pairwise_add(const struct nf_pairwise *tree, uint32_t child, const void *input,
                     unsigned weight)
{
    struct nf_fold pair = fold_into(tree, buffer_of(tree, child));
    uint64_t arrived = tree->arrived | UINT64_C(1) << child;

    if (!(arrived >> (child ^ 1) & 1))
        nf_fold_first(&pair, input, weight);
    else if (child % 2)
        nf_fold_next(&pair, input, weight);
    else
        add_on_the_left(tree, pair.value, input, weight);

    for (uint32_t half = 2; half < tree->children; half *= 2) {
        uint32_t left = child & ~(2 * half - 1);

        if (!is_whole(tree, arrived, left, 2 * half))
            return;
        if (left + half < tree->children)
            pair.combine(buffer_of(tree, left), buffer_of(tree, left + half), pair.count);
    }
}
