/* The inner loops, in one set for each instruction set. No buffer needs alignment. */
#ifndef NF_REDUCE_KERNELS_H
#define NF_REDUCE_KERNELS_H

#include "reduce/group_kernels.h"
#include "reduce/types.h"

typedef void (*nf_combine_fn)(void *restrict total, const void *restrict input, size_t count);

struct nf_type_kernels {
    /* total[i] = total[i] op input[i]. For the 16-bit floats, both buffers hold float32. */
    nf_combine_fn fold[NF_OP_COUNT];
    /* Floats only: total[i] = input[i] op total[i]. */
    nf_combine_fn fold_on_the_left[NF_OP_COUNT];
    /* Floats only. */
    void (*divide)(void *total, size_t count, unsigned divisor);
    /* Integers only: makes each element 0 or 1. */
    void (*to_truth)(void *total, size_t count);
    /* The 16-bit floats only: to float32 and back, rounding to nearest even. */
    void (*widen)(void *restrict wide, const void *restrict narrow, size_t count, float factor);
    void (*narrow)(void *restrict narrow, const void *restrict wide, size_t count);
};

struct nf_kernels {
    const char *name;
    struct nf_type_kernels of[NF_TYPE_COUNT];
    nf_combine_fn long_sum; /* Adds two little-endian numbers of `count` bytes. */
    /* The largest exponent field among float32 values. */
    int32_t (*top_exponent)(const void *floats, size_t count);
    /* From float32 to int32 and back. Both multiply by `factor` first, and round to nearest. */
    void (*to_fixed)(void *restrict fixed, const void *restrict floats, size_t count,
                     double factor);
    void (*from_fixed)(void *restrict floats, const void *restrict fixed, size_t count,
                       double factor);
    const struct nf_group_kernels *groups;
};

#define NF_KERNEL_SETS_MAX 3

/* Lists the sets that this processor can run, the fastest last, and returns their number. */
unsigned nf_kernels_available(const struct nf_kernels *sets[NF_KERNEL_SETS_MAX]);

const struct nf_kernels *nf_kernels_fastest(void);

#endif
