#include "reduce/kernels.h"

/* Each is kernels.c, compiled with other flags. On AArch64 the baseline is NEON. */
extern const struct nf_kernels nf_kernels_baseline;
extern const struct nf_kernels nf_kernels_avx2;
extern const struct nf_kernels nf_kernels_avx512;

unsigned nf_kernels_available(const struct nf_kernels *sets[NF_KERNEL_SETS_MAX])
{
    unsigned count = 0;

    sets[count++] = &nf_kernels_baseline;
#ifdef __x86_64__
    /* Every processor with AVX2 has F16C, which older compilers cannot ask about. */
    if (__builtin_cpu_supports("avx2"))
        sets[count++] = &nf_kernels_avx2;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        sets[count++] = &nf_kernels_avx512;
#endif
    return count;
}

const struct nf_kernels *nf_kernels_fastest(void)
{
    const struct nf_kernels *sets[NF_KERNEL_SETS_MAX];

    return sets[nf_kernels_available(sets) - 1];
}
