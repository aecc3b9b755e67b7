#include "tools/bench/sparse_input.h"

#include "base/half.h"
#include "base/numbers.h"

#include <string.h>

#define EXACT_MAX 120 /* The largest sum that every type holds exactly. */

/* Returns false if the rank lacks the index. */
static bool draw(const struct nf_measure *measure, uint32_t ranks, uint32_t rank, uint64_t index,
                 double *value)
{
    uint64_t bits = nf_mix(((uint64_t)(rank + 1) << 44) + index);

    if ((double)(bits >> 11) >= measure->density * 0x1p53)
        return false;
    unsigned quantized = nf_measure_quantized(measure);
    if (quantized) /* The sum is exact if it is the largest code, from one rank alone. */
        *value = index % ranks == rank ? nf_quantized_levels(quantized) : 0;
    else if (measure->coarse || nf_type_size(measure->type) < 4)
        *value = (rank + index) % nf_divide_up(ranks, EXACT_MAX) == 0;
    else
        *value = (double)(1 + bits % 1000);
    return true;
}

void nf_sparse_input_fill(struct nf_measure *measure)
{
    uint32_t ranks = (uint32_t)netfold_comm_size(measure->comm);
    uint32_t rank = (uint32_t)netfold_comm_rank(measure->comm);
    double value = 0;

    measure->rows = 0;
    for (uint64_t index = 0; index < measure->count; index++) {
        if (!draw(measure, ranks, rank, index, &value))
            continue;
        nf_sample_store(measure->type, measure->input, measure->rows, value);
        measure->indices[measure->rows++] = index;
    }
}

/* Returns false if no rank has the index. */
static bool work_out(const struct nf_measure *measure, uint32_t ranks, uint64_t index, void *result)
{
    bool present = false;
    double total = 0;

    for (uint32_t rank = 0; rank < ranks; rank++) {
        double value = 0;

        present |= draw(measure, ranks, rank, index, &value);
        total += value;
    }
    if (measure->op == NETFOLD_AVG)
        total /= ranks;
    nf_sample_store(measure->type, result, 0,
                    measure->coarse ? nf_from_bfloat16(nf_to_bfloat16((float)total)) : total);
    return present;
}

uint64_t nf_sparse_input_count_wrong(const struct nf_measure *measure)
{
    const netfold_sparse *result = &measure->result;
    uint32_t ranks = (uint32_t)netfold_comm_size(measure->comm);
    size_t size = nf_type_size(measure->type);
    uint64_t wrong = 0;
    uint64_t place = 0;

    for (uint64_t index = 0; index < measure->count; index++) {
        uint64_t expected = 0;
        bool present = work_out(measure, ranks, index, &expected);
        bool listed = place < result->count && result->indices[place] == index;

        wrong += present != listed || (listed && memcmp((const char *)result->values + place * size,
                                                        &expected, size) != 0);
        place += listed;
    }
    return wrong + result->count - place;
}
