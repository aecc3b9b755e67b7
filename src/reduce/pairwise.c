#include "reduce/pairwise.h"

#include "base/numbers.h"

#include <string.h>

static void *buffer_of(const struct nf_pairwise *tree, uint32_t child)
{
    char *buffers = (char *)tree->fold->wide;
    size_t pair = child / 2;

    if (tree->fold->kernels->widen)
        return buffers + pair * tree->block;
    return pair == 0 ? tree->fold->value : buffers + (pair - 1) * tree->block;
}

static struct nf_fold fold_into(const struct nf_pairwise *tree, void *buffer)
{
    struct nf_fold fold = *tree->fold;

    fold.value = fold.wide = buffer;
    return fold;
}

static size_t total_size(const struct nf_fold *fold)
{
    return fold->count * (fold->kernels->widen ? sizeof(float) : fold->size);
}

/* The right sibling came first, and has the buffer. Only the floats have kernels for that. */
static void add_on_the_left(struct nf_fold pair, const void *input, unsigned weight)
{
    _Alignas(NF_CACHE_LINE) char left[NF_PAIRWISE_BYTES_MAX];

    if (pair.op < NF_OP_COUNT && pair.kernels->fold_on_the_left[pair.op]) {
        pair.combine = pair.kernels->fold_on_the_left[pair.op];
        nf_fold_next(&pair, input, weight);
        return;
    }
    memcpy(left, input, total_size(&pair));
    pair.combine(left, pair.value, pair.count);
    memcpy(pair.value, left, total_size(&pair));
}

/* The bits of the `width` children from `first` on, as far as there are any. */
static uint64_t members(const struct nf_pairwise *tree, uint32_t first, uint32_t width)
{
    if (first >= tree->children)
        return 0;
    return UINT64_MAX >> (64 - nf_min(width, tree->children - first)) << first;
}

static void add_to_pair(const struct nf_pairwise *tree, uint32_t child, const void *input,
                        unsigned weight)
{
    struct nf_fold pair = fold_into(tree, buffer_of(tree, child));

    if (!(tree->given >> (child ^ 1) & 1))
        nf_fold_first(&pair, input, weight);
    else if (child % 2)
        nf_fold_next(&pair, input, weight);
    else
        add_on_the_left(pair, input, weight);
}

void nf_pairwise_add(const struct nf_pairwise *tree, uint32_t child, const void *input,
                     unsigned weight)
{
    uint64_t arrived = tree->arrived | UINT64_C(1) << child;
    uint64_t given = tree->given | (uint64_t)(input != NULL) << child;

    if (input)
        add_to_pair(tree, child, input, weight);
    for (uint32_t half = 2; half < tree->children; half *= 2) {
        uint32_t left = child & ~(2 * half - 1);

        if (members(tree, left, 2 * half) & ~arrived)
            return;
        if (!(members(tree, left + half, half) & given))
            continue;
        void *total = buffer_of(tree, left);
        if (members(tree, left, half) & given)
            tree->fold->combine(total, buffer_of(tree, left + half), tree->fold->count);
        else
            memcpy(total, buffer_of(tree, left + half), total_size(tree->fold));
    }
}
