/* Rows times a matrix of weights, in float32. Each sum runs in the same order however many rows go
 * together, so an answer's bits do not depend on the batch that it was in. */
#ifndef NF_INFERENCE_MODEL_MATRIX_H
#define NF_INFERENCE_MODEL_MATRIX_H

#include "base/error.h"

#define NF_ROWS_MAX 48 /* The most rows in one call. */

/* A matrix that is packed for a kernel. A zeroed one is empty. */
struct nf_matrix {
    int64_t depth; /* The number of inputs of a row. */
    int64_t width; /* The number of outputs of a row. */
    bool finite;   /* Every weight is finite, so an input of 0 adds nothing. */
    size_t size;
    float *panels; /* Each panel is one vector wide, and has `depth` vectors. */
    const struct nf_matrix_kernel *kernel;
};

/* Where the weights lie: that of input i and output j is `at[i * down + j * across]`. */
struct nf_weights {
    const float *at;
    int64_t depth;
    int64_t width;
    int64_t down;
    int64_t across;
    float factor; /* Every weight is multiplied by this. */
};

/* Each output starts as its bias, and the product is added to it. */
struct nf_row_batch {
    uint32_t count;
    const float *inputs[NF_ROWS_MAX];
    float *outputs[NF_ROWS_MAX];
};

struct nf_matrix_kernel {
    int64_t lanes;
    void (*multiply)(const struct nf_matrix *matrix, const struct nf_row_batch *rows);
};

/* The most kernels that nf_matrix_kernels() lists. It puts the fastest last. */
#define NF_MATRIX_KERNELS_MAX 3
unsigned nf_matrix_kernels(const struct nf_matrix_kernel *kernels[NF_MATRIX_KERNELS_MAX]);

/* Replaces the weights. A matrix without a kernel gets the fastest. */
bool nf_matrix_pack(struct nf_matrix *matrix, const struct nf_weights *weights,
                    struct nf_error *error);
void nf_matrix_free(struct nf_matrix *matrix);

#endif
