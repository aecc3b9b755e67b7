/* Picks the lossless codec for this processor. */
#include "reduce/lossless_sets.h"

#ifdef __aarch64__
#define BASELINE "neon"
#else
#define BASELINE "portable"
#endif

unsigned nf_lossless_available(const struct nf_lossless_set *sets[NF_KERNEL_SETS_MAX])
{
    static const struct nf_lossless_set baseline = {BASELINE, nf_lossless_encode_baseline,
                                                    nf_lossless_decode_baseline};
    unsigned count = 0;

    sets[count++] = &baseline;
#ifdef __x86_64__
    static const struct nf_lossless_set avx2 = {"avx2", nf_lossless_encode_avx2,
                                                nf_lossless_decode_avx2};
    static const struct nf_lossless_set avx512 = {"avx512", nf_lossless_encode_avx512,
                                                  nf_lossless_decode_avx512};

    if (__builtin_cpu_supports("avx2"))
        sets[count++] = &avx2;
    /* The first processors with AVX-512 run its other kernels, but cannot compress bytes. */
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vbmi") &&
        __builtin_cpu_supports("avx512vbmi2"))
        sets[count++] = &avx512;
#endif
    return count;
}

static const struct nf_lossless_set *fastest(void)
{
    const struct nf_lossless_set *sets[NF_KERNEL_SETS_MAX];

    return sets[nf_lossless_available(sets) - 1];
}

size_t nf_lossless_encode(void *out, const void *in, size_t length, unsigned type)
{
    return fastest()->encode(out, in, length, type);
}

size_t nf_lossless_decode(void *out, const void *in, size_t size)
{
    return fastest()->decode(out, in, size);
}
