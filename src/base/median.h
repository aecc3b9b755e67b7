/* Medians that are one of the values. Both sort the values, and give 0 if there are none. */
#ifndef NF_BASE_MEDIAN_H
#define NF_BASE_MEDIAN_H

#include "base/numbers.h"

#include <stdlib.h>

static inline uint64_t nf_lower_median(uint64_t *values, size_t count)
{
    qsort(values, count, sizeof *values, nf_compare_numbers);
    return count > 0 ? values[(count - 1) / 2] : 0;
}

static inline uint64_t nf_upper_median(uint64_t *values, size_t count)
{
    qsort(values, count, sizeof *values, nf_compare_numbers);
    return count > 0 ? values[count / 2] : 0;
}

#endif
