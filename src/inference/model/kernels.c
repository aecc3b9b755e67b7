/* The matrix kernel. The build compiles it once for each instruction set.
 *
 * A BLAS would not do: it changes the order of a sum with the batch, packs the weights again in
 * each call, cannot skip a row's zeros, and may start threads. */
#include "inference/model/matrix.h"

#include <string.h>

#ifndef NF_KERNELS
#define NF_KERNELS nf_infer_baseline
#endif

/* A tile's sums fill most of the registers. */
#if defined(__AVX512F__)
#define LANES 16
#define TILE_ROWS 6
#elif defined(__AVX2__)
#define LANES 8
#define TILE_ROWS 3
#else
#define LANES 4
#define TILE_ROWS 3
#endif
#define TILE_PANELS 4
#define TILE_WIDTH ((int64_t)TILE_PANELS * LANES)
#define STRETCH 1024 /* The inputs that are processed at a time. */

/* Given a count, Clang would unroll before it knows the tile, and take minutes. */
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 24")
#endif
#define SPECIALISED static inline __attribute__((always_inline))

typedef float vector __attribute__((vector_size(LANES * sizeof(float))));

/* A range of the inputs of some rows. */
struct stretch {
    const struct nf_matrix *matrix;
    const float *const *inputs;
    float *const *outputs;
    int64_t count;
    const int32_t *which;
};

/* This calls no function, since a call would spill the sums from their registers. */
SPECIALISED void run_tile(const struct stretch *stretch, int64_t column, int rows, int panels,
                          vector tile[TILE_ROWS][TILE_PANELS])
{
    const struct nf_matrix *matrix = stretch->matrix;
    const vector *weights = (const vector *)(matrix->panels + column * matrix->depth);
    vector sums[TILE_ROWS * TILE_PANELS];

    UNROLLED for (int i = 0; i < rows * panels; i++) sums[i] = tile[i / panels][i % panels];
    for (int64_t step = 0; step < stretch->count; step++) {
        int64_t input = stretch->which[step]; // NOLINT(*.Assign): only `count` of them are set

        UNROLLED for (int row = 0; row < rows; row++)
        {
            UNROLLED for (int panel = 0; panel < panels; panel++) sums[row * panels + panel] +=
                stretch->inputs[row][input] * weights[panel * matrix->depth + input];
        }
    }
    /* Adding 0 turns -0 into 0, so that the result does not show whether a zero input was
     * skipped. */
    UNROLLED for (int i = 0; i < rows * panels; i++) tile[i / panels][i % panels] = sums[i] + 0.0F;
}

/* The last tile may be wider than what is left of a row. */
SPECIALISED void move(void *to, const void *from, int64_t floats)
{
    if (floats >= TILE_WIDTH)
        memcpy(to, from, TILE_WIDTH * sizeof(float));
    else
        memcpy(to, from, (size_t)floats * sizeof(float));
}

SPECIALISED void run_rows(const struct stretch *stretch, int rows)
{
    int64_t width = stretch->matrix->width;
    vector tile[TILE_ROWS][TILE_PANELS];

    memset(tile, 0, (size_t)rows * sizeof *tile);
    for (int64_t column = 0; column < width; column += TILE_WIDTH) {
        int64_t panels = (width - column + LANES - 1) / LANES;

        for (int row = 0; row < rows; row++)
            move(tile[row], stretch->outputs[row] + column, width - column);
        if (panels >= 4)
            run_tile(stretch, column, rows, 4, tile);
        else if (panels == 3)
            run_tile(stretch, column, rows, 3, tile);
        else if (panels == 2)
            run_tile(stretch, column, rows, 2, tile);
        else
            run_tile(stretch, column, rows, 1, tile);
        for (int row = 0; row < rows; row++)
            move(stretch->outputs[row] + column, tile[row], width - column);
    }
}

/* A single row is limited by the cache, so it pays to skip the weights of its zero inputs. After a
 * ReLU, half of the inputs are zero. */
SPECIALISED void run_stretches(struct stretch stretch, int rows)
{
    const struct nf_matrix *matrix = stretch.matrix;
    bool takes_all = rows > 1 || !matrix->finite;
    int32_t which[STRETCH];

    stretch.which = which;
    for (int64_t input = 0; input < matrix->depth;) {
        for (stretch.count = 0; input < matrix->depth && stretch.count < STRETCH; input++) {
            which[stretch.count] = (int32_t)input;
            stretch.count += takes_all | (stretch.inputs[0][input] != 0);
        }
        run_rows(&stretch, rows);
    }
}

static void multiply(const struct nf_matrix *matrix, const struct nf_row_batch *rows)
{
    uint32_t row = 0;

    for (; row + TILE_ROWS <= rows->count; row += TILE_ROWS)
        run_stretches((struct stretch){matrix, rows->inputs + row, rows->outputs + row}, TILE_ROWS);
    for (; row < rows->count; row++)
        run_stretches((struct stretch){matrix, rows->inputs + row, rows->outputs + row}, 1);
}

extern const struct nf_matrix_kernel NF_KERNELS;
const struct nf_matrix_kernel NF_KERNELS = {LANES, multiply};
