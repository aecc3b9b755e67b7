#include "tools/sim/operators.h"

#include "base/numbers.h"

/* The matrix [a b; 0 d], modulo 2^32. */
struct matrix {
    uint32_t a;
    uint32_t b;
    uint32_t d;
};

static void multiply(void *restrict total, const void *restrict input, size_t count)
{
    struct matrix *left = total;
    const struct matrix *right = input;

    for (size_t i = 0; i < count; i++)
        left[i] =
            (struct matrix){left[i].a * right[i].a, left[i].a * right[i].b + left[i].b * right[i].d,
                            left[i].d * right[i].d};
}

static void add(void *restrict total, const void *restrict input, size_t count)
{
    for (size_t i = 0; i < 3 * count; i++)
        ((uint32_t *)total)[i] += ((const uint32_t *)input)[i];
}

#define ENTRY(name, commutative, fold)                                  \
    {                                                                   \
        name, NETFOLD_CUSTOM, NF_SIM_ELEMENT_SIZE, 1, commutative, fold \
    }

const struct nf_catalog nf_sim_ranks_catalog = {
    4,
    {ENTRY("add", true, add), ENTRY("multiply", false, multiply), ENTRY("rare-add", true, add),
     ENTRY("rare-multiply", false, multiply)},
};

const struct nf_catalog nf_sim_aggregators_catalog = {
    4,
    {ENTRY("add", true, add), ENTRY("multiply", false, multiply), ENTRY("rare-add", true, NULL),
     ENTRY("rare-multiply", false, NULL)},
};

/* Odd numbers on the diagonal, so that no product forgets its factors. */
static struct matrix draw(uint64_t salt, uint32_t rank, uint64_t index)
{
    uint64_t bits = nf_mix(salt + ((uint64_t)rank << 40) + index);

    return (struct matrix){(uint32_t)bits | 1, (uint32_t)nf_mix(bits), (uint32_t)(bits >> 32) | 1};
}

void nf_sim_operator_input(uint64_t salt, uint32_t rank, void *vector, uint64_t count)
{
    for (uint64_t i = 0; i < count; i++)
        ((struct matrix *)vector)[i] = draw(salt, rank, i);
}

void nf_sim_operator_result(const struct nf_operator *entry, uint64_t salt, uint32_t ranks,
                            void *vector, uint64_t count)
{
    nf_sim_operator_input(salt, 0, vector, count);
    for (uint64_t i = 0; i < count; i++) {
        for (uint32_t rank = 1; rank < ranks; rank++) {
            struct matrix next = draw(salt, rank, i);

            entry->fold((struct matrix *)vector + i, &next, 1);
        }
    }
}
