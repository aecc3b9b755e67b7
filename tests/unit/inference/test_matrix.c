/* Each matrix kernel that this processor runs, against plain loops. */
#include "base/numbers.h"
#include "inference/model/matrix.h"
#include "test.h"

#include <math.h>
#include <string.h>

#define DEPTH_MAX 1100
#define WIDTH_MAX 90
#define ROWS 8

static float weights[DEPTH_MAX * WIDTH_MAX];
static float inputs[ROWS][DEPTH_MAX];

static void check_row(const struct nf_matrix *matrix, const float *input, const float *together)
{
    float alone[WIDTH_MAX + 1] = {0};

    matrix->kernel->multiply(matrix, &(struct nf_row_batch){1, {input}, {alone}});
    assert_memory_equal(alone, together, sizeof alone);
    assert_true(alone[matrix->width] == 0);
    for (int64_t j = 0; j < matrix->width; j++) {
        double sum = 0;

        for (int64_t i = 0; i < matrix->depth; i++)
            sum += 2.0 * input[i] * weights[j * matrix->depth + i];
        assert_true(fabs(sum - alone[j]) < 1e-4);
    }
}

static void check_kernel(const struct nf_matrix_kernel *kernel, uint64_t *random)
{
    struct nf_matrix matrix = {.kernel = kernel};
    struct nf_error error;

    for (int64_t width = 0; width <= WIDTH_MAX; width++) {
        int64_t depth = (int64_t)nf_draw_below(random, DEPTH_MAX);
        float outputs[ROWS][WIDTH_MAX + 1] = {0};
        struct nf_row_batch rows = {ROWS};

        assert_true(nf_matrix_pack(
            &matrix, &(struct nf_weights){weights, depth, width, 1, depth, 2}, &error));
        for (int row = 0; row < ROWS; row++) {
            rows.inputs[row] = inputs[row];
            rows.outputs[row] = outputs[row];
        }
        kernel->multiply(&matrix, &rows);
        for (int row = 0; row < ROWS; row++)
            check_row(&matrix, inputs[row], outputs[row]);
    }
    nf_matrix_free(&matrix);
}

static void a_row_has_the_same_bits_alone_and_in_a_batch(void **state)
{
    const struct nf_matrix_kernel *kernels[NF_MATRIX_KERNELS_MAX];
    uint64_t random = 1;

    (void)state;
    for (size_t i = 0; i < NF_LENGTH(weights); i++)
        weights[i] = (float)nf_draw_fraction(&random) - 0.5F;
    for (int i = 0; i < ROWS * DEPTH_MAX; i++)
        inputs[i % ROWS][i / ROWS] = fmaxf((float)nf_draw_fraction(&random) - 0.5F, 0);
    for (unsigned i = 0; i < nf_matrix_kernels(kernels); i++)
        check_kernel(kernels[i], &random);
}

static void zero_times_infinity_is_not_skipped(void **state)
{
    struct nf_matrix matrix = {0};
    struct nf_error error;
    float infinite = INFINITY;
    float zero = 0;
    float output = 0;

    (void)state;
    assert_true(nf_matrix_pack(&matrix, &(struct nf_weights){&infinite, 1, 1, 1, 1, 1}, &error));
    matrix.kernel->multiply(&matrix, &(struct nf_row_batch){1, {&zero}, {&output}});
    assert_true(isnan(output));
    nf_matrix_free(&matrix);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_row_has_the_same_bits_alone_and_in_a_batch),
        cmocka_unit_test(zero_times_infinity_is_not_skipped),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
