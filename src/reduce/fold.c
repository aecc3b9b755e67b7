#include "reduce/fold.h"

#include "base/numbers.h"

#include <string.h>

#define CHUNK 256 /* The elements that are widened at a time. */
#define PLUGIN_ALIGN 16
#define PLUGIN_CHUNK (PLUGIN_ALIGN * NF_ELEMENT_MAX) /* The bytes that are aligned at a time. */

static const struct nf_type_kernels no_kernels;

bool nf_fold_choose(struct nf_fold *fold, const struct nf_kernels *kernels,
                    const struct nf_catalog *catalog, unsigned type, unsigned op)
{
    if (nf_op_applies(op, type) && !nf_is_integer_average(type, op)) {
        const struct nf_type_kernels *own = &kernels->of[nf_type_part(type)];

        *fold = (struct nf_fold){own, own->fold[op], op, nf_type_size(nf_type_part(type))};
        return true;
    }
    if (op == NF_OP_LONG_SUM) {
        *fold = (struct nf_fold){&no_kernels, kernels->long_sum, op, 1};
        return type == NETFOLD_UINT8;
    }
    const struct nf_operator *entry = nf_catalog_get(catalog, op);
    if (!entry || entry->type != type || !entry->fold)
        return false;
    *fold = (struct nf_fold){&no_kernels, entry->fold, op, entry->size};
    return true;
}

/* What a partial sum of 16-bit floats is divided by while it travels. */
static unsigned travel_divisor(const struct nf_fold *fold, unsigned weight)
{
    if (fold->op != NETFOLD_AVG || weight <= 1)
        return 1;
    return (unsigned)(2 * nf_power_below(weight - 1));
}

void nf_fold_start(const struct nf_fold *fold, void *total, const void *input, unsigned weight)
{
    if (fold->kernels->widen)
        fold->kernels->widen(total, input, fold->count, (float)travel_divisor(fold, weight));
    else
        memcpy(total, input, fold->count * fold->size);
}

/* A packet in a batch, or a caller's vector, may lie at any address, but plugins are promised
 * aligned buffers. */
static void combine_aligned(const struct nf_fold *fold, char *total, const char *input)
{
    size_t step = (size_t)(PLUGIN_CHUNK / fold->size / PLUGIN_ALIGN) * PLUGIN_ALIGN;

    for (size_t done = 0; done < fold->count; done += step) {
        _Alignas(PLUGIN_ALIGN) char aligned[PLUGIN_CHUNK];
        size_t count = nf_min(step, fold->count - done);

        memcpy(aligned, input + done * fold->size, count * fold->size);
        fold->combine(total + done * fold->size, aligned, count);
    }
}

void nf_fold_add(const struct nf_fold *fold, nf_combine_fn combine, void *total, const void *input,
                 unsigned weight)
{
    const struct nf_type_kernels *kernels = fold->kernels;

    if (fold->op >= NETFOLD_FIRST_PLUGIN_OP && (uintptr_t)input % PLUGIN_ALIGN != 0) {
        combine_aligned(fold, total, input);
        return;
    }
    if (!kernels->widen) {
        combine(total, input, fold->count);
        return;
    }
    float factor = (float)travel_divisor(fold, weight);
    for (size_t done = 0; done < fold->count; done += CHUNK) {
        float widened[CHUNK];
        size_t count = nf_min(CHUNK, fold->count - done);

        kernels->widen(widened, (const char *)input + 2 * done, count, factor);
        combine((float *)total + done, widened, count);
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
    } else if (root && fold->op >= NETFOLD_LAND && fold->op <= NETFOLD_LXOR) {
        kernels->to_truth(fold->value, fold->count);
    }
}
