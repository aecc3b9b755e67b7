#include "inference/model/matrix.h"

#include "base/numbers.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define PACKED_MAX (2048 * NF_MIB)

/* Each is kernels.c, compiled with other flags. */
extern const struct nf_matrix_kernel nf_infer_baseline;
extern const struct nf_matrix_kernel nf_infer_avx2;
extern const struct nf_matrix_kernel nf_infer_avx512;

unsigned nf_matrix_kernels(const struct nf_matrix_kernel *kernels[NF_MATRIX_KERNELS_MAX])
{
    unsigned count = 0;

    kernels[count++] = &nf_infer_baseline;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        kernels[count++] = &nf_infer_avx2;
    if (__builtin_cpu_supports("avx512f"))
        kernels[count++] = &nf_infer_avx512;
#endif
    return count;
}

bool nf_matrix_pack(struct nf_matrix *matrix, const struct nf_weights *weights,
                    struct nf_error *error)
{
    const struct nf_matrix_kernel *kernels[NF_MATRIX_KERNELS_MAX];

    if (!matrix->kernel)
        matrix->kernel = kernels[nf_matrix_kernels(kernels) - 1];
    int64_t lanes = matrix->kernel->lanes;
    int64_t padded = (weights->width + lanes - 1) / lanes * lanes;
    size_t size =
        ((size_t)(padded * weights->depth) * sizeof(float) / NF_CACHE_LINE + 1) * NF_CACHE_LINE;

    if (size > PACKED_MAX)
        return nf_fail(error, NETFOLD_ERR_INVALID, "its weights would take over 2 GiB");
    if (size > matrix->size) {
        free(matrix->panels);
        matrix->panels = aligned_alloc(NF_CACHE_LINE, size);
        matrix->size = matrix->panels ? size : 0;
        if (!matrix->panels)
            return nf_fail_memory(error);
    }
    memset(matrix->panels, 0, size);
    matrix->depth = weights->depth;
    matrix->width = weights->width;
    matrix->finite = true;
    for (int64_t j = 0; j < weights->width; j++) {
        float *column = matrix->panels + j / lanes * lanes * weights->depth + j % lanes;

        for (int64_t i = 0; i < weights->depth; i++) {
            column[i * lanes] =
                weights->factor * weights->at[i * weights->down + j * weights->across];
            matrix->finite &= isfinite(column[i * lanes]) != 0;
        }
    }
    return true;
}

void nf_matrix_free(struct nf_matrix *matrix)
{
    free(matrix->panels);
    *matrix = (struct nf_matrix){0};
}
