/* The lossless codec for each instruction set. All of them give the same bytes. */
#ifndef NF_REDUCE_LOSSLESS_SETS_H
#define NF_REDUCE_LOSSLESS_SETS_H

#include "reduce/kernels.h"
#include "reduce/lossless.h"

typedef size_t nf_lossless_encode_fn(void *out, const void *in, size_t length, unsigned type);
typedef size_t nf_lossless_decode_fn(void *out, const void *in, size_t size);

/* Each is lossless_encode.c or lossless_decode.c, compiled with other flags. */
nf_lossless_encode_fn nf_lossless_encode_baseline, nf_lossless_encode_avx2,
    nf_lossless_encode_avx512;
nf_lossless_decode_fn nf_lossless_decode_baseline, nf_lossless_decode_avx2,
    nf_lossless_decode_avx512;

struct nf_lossless_set {
    const char *name;
    nf_lossless_encode_fn *encode;
    nf_lossless_decode_fn *decode;
};

/* Lists the sets that this processor can run, the fastest last, and returns their number. */
unsigned nf_lossless_available(const struct nf_lossless_set *sets[NF_KERNEL_SETS_MAX]);

#endif
