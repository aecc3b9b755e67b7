#include "reduce/pairwise.h"

#include "base/numbers.h"

#include <string.h>

static bool uses_value(const struct nf_pairwise *tree, uint32_t pair)
{
    return pair == 0 && !tree->fold->kernels->widen;
}

void *nf_pairwise_buffer(const struct nf_pairwise *tree, uint32_t pair)
{
    return tree->buffers->memory + (size_t)tree->held[pair] * tree->buffers->size;
}

void *nf_pairwise_take_buffer(const struct nf_pairwise *tree, uint32_t pair)
{
    tree->held[pair] = tree->buffers->stack[--tree->buffers->free_count];
    return nf_pairwise_buffer(tree, pair);
}

void *nf_pairwise_total(const struct nf_pairwise *tree, uint32_t pair)
{
    return uses_value(tree, pair) ? tree->fold->value : nf_pairwise_buffer(tree, pair);
}

static void *start_total(const struct nf_pairwise *tree, uint32_t pair)
{
    return uses_value(tree, pair) ? tree->fold->value : nf_pairwise_take_buffer(tree, pair);
}

static void free_buffer(const struct nf_pairwise *tree, uint32_t pair)
{
    tree->buffers->stack[tree->buffers->free_count++] = tree->held[pair];
    tree->held[pair] = NF_NO_BUFFER;
}

void nf_pairwise_release(const struct nf_pairwise *tree)
{
    for (uint32_t pair = 0; pair < nf_pairwise_pairs(tree->children); pair++) {
        if (tree->held[pair] != NF_NO_BUFFER)
            free_buffer(tree, pair);
    }
}

static size_t total_size(const struct nf_fold *fold)
{
    return fold->count * (fold->kernels->widen ? sizeof(float) : fold->size);
}

/* The right sibling arrived first, and has the buffer. Only the floats have kernels for folding on
 * the left. */
static void add_on_the_left(const struct nf_fold *fold, void *buffer, const void *input,
                            unsigned weight)
{
    if (fold->op < NF_OP_COUNT && fold->kernels->fold_on_the_left[fold->op]) {
        nf_fold_add(fold, fold->kernels->fold_on_the_left[fold->op], buffer, input, weight);
        return;
    }
    _Alignas(NF_CACHE_LINE) char left[NF_PAIRWISE_BYTES_MAX];

    memcpy(left, input, total_size(fold));
    fold->combine(left, buffer, fold->count);
    memcpy(buffer, left, total_size(fold));
}

/* Returns a mask of the `width` children from `first` on, as far as they exist. */
static uint64_t members(const struct nf_pairwise *tree, uint32_t first, uint32_t width)
{
    if (first >= tree->children)
        return 0;
    return UINT64_MAX >> (64 - nf_min(width, tree->children - first)) << first;
}

static void add_to_pair(const struct nf_pairwise *tree, uint32_t child, const void *input,
                        unsigned weight)
{
    const struct nf_fold *fold = tree->fold;

    if (!(tree->given >> (child ^ 1) & 1))
        nf_fold_start(fold, start_total(tree, child / 2), input, weight);
    else if (child % 2)
        nf_fold_add(fold, fold->combine, nf_pairwise_total(tree, child / 2), input, weight);
    else
        add_on_the_left(fold, nf_pairwise_total(tree, child / 2), input, weight);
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
        const void *right = nf_pairwise_total(tree, (left + half) / 2);
        if (members(tree, left, half) & given)
            tree->fold->combine(nf_pairwise_total(tree, left / 2), right, tree->fold->count);
        else
            memcpy(start_total(tree, left / 2), right, total_size(tree->fold));
        free_buffer(tree, (left + half) / 2);
    }
}
