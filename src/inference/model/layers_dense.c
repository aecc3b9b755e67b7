/* Matrix products. */
#include "inference/model/layer.h"
#include "inference/model/walk.h"

#include <string.h>

static bool misfit(struct nf_pass *pass)
{
    return nf_refuse(pass, "it cannot multiply the shapes %s and %s",
                     nf_dims_format(&pass->in[0]->shape).text,
                     nf_dims_format(&pass->in[1]->shape).text);
}

static void add_rows(struct nf_pass *pass, const struct nf_weights *weights, const float *in,
                     float *out, int64_t rows)
{
    for (int64_t row = 0; row < rows; row++)
        nf_multiplier_add(pass->multiplier, in + row * weights->depth, out + row * weights->width);
}

static bool start_from_bias(struct nf_pass *pass)
{
    struct nf_tensor *out = pass->out[0];
    struct nf_walk walk = {out->shape};
    float beta = nf_pass_real(pass, "beta", 1);

    if (pass->in[2] && !nf_broadcast_into(&out->shape, &pass->in[2]->shape, pass->error))
        return false;
    if (!pass->in[2] || beta == 0) {
        memset(out->data, 0, nf_tensor_bytes(out));
        return true;
    }
    nf_walk_bind(&walk, 0, &out->shape);
    nf_walk_bind(&walk, 1, &pass->in[2]->shape);
    nf_walk_copy(&walk, out, pass->in[2]);
    for (int64_t i = 0; beta != 1 && i < out->count; i++)
        ((float *)out->data)[i] *= beta;
    return true;
}

/* Swaps the last two axes. */
static bool transpose(struct nf_tensor *to, const struct nf_tensor *from, struct nf_error *error)
{
    int64_t rows = from->shape.lengths[from->shape.axes - 1];
    int64_t columns = from->shape.lengths[from->shape.axes - 2];
    struct nf_dims shape = from->shape;
    struct nf_walk walk = {{3, {nf_dims_count(&shape, 0, shape.axes - 2), rows, columns}},
                           .strides = {{rows * columns, columns, 1}, {rows * columns, 1, rows}}};

    shape.lengths[shape.axes - 2] = rows;
    shape.lengths[shape.axes - 1] = columns;
    if (!nf_tensor_make(to, from->type, shape, error))
        return false;
    nf_walk_copy(&walk, to, from);
    return true;
}

static bool gemm(struct nf_pass *pass)
{
    const struct nf_tensor *a = pass->in[0];
    const struct nf_tensor *b = pass->in[1];
    bool turned = nf_pass_integer(pass, "transB", 0) != 0;

    if (a->shape.axes == 0 || b->shape.axes != 2)
        return misfit(pass);
    if (a->shape.axes > 1 && nf_pass_integer(pass, "transA", 0) != 0) {
        if (!transpose(pass->scratch, a, pass->error))
            return false;
        a = pass->scratch;
    }
    int64_t row = b->shape.lengths[1];
    struct nf_weights weights = {
        b->data,          b->shape.lengths[turned], b->shape.lengths[!turned],
        turned ? 1 : row, turned ? row : 1,         nf_pass_real(pass, "alpha", 1)};
    struct nf_dims shape = a->shape;
    if (shape.lengths[shape.axes - 1] != weights.depth)
        return misfit(pass);
    shape.lengths[shape.axes - 1] = weights.width;
    if (!nf_pass_make(pass, shape) || !start_from_bias(pass) ||
        !nf_multiplier_choose(pass->multiplier, 0, 1, &weights, pass->fixed, pass->error))
        return false;
    add_rows(pass, &weights, a->data, pass->out[0]->data, nf_dims_count(&shape, 0, shape.axes - 1));
    if (a == pass->scratch)
        nf_multiplier_flush(pass->multiplier);
    return true;
}

/* Returns the axes that come before the matrix's last two. */
static struct nf_dims stack_of(const struct nf_tensor *tensor)
{
    struct nf_dims stack = tensor->shape;

    stack.axes -= (uint32_t)nf_min(stack.axes, 2);
    return stack;
}

/* Multiplies each matrix of the stack. A vector counts as a matrix of one row or one column. */
static bool multiply_stacks(struct nf_pass *pass, struct nf_walk *walk, struct nf_weights weights,
                            int64_t rows)
{
    struct nf_dims left = stack_of(pass->in[0]);
    struct nf_dims right = stack_of(pass->in[1]);
    const float *all = weights.at;
    float *out = pass->out[0]->data;
    int64_t chosen = -1;

    nf_walk_bind(walk, 0, &left);
    nf_walk_bind(walk, 1, &right);
    for (nf_walk_start(walk); walk->runs_left > 0; nf_walk_next(walk)) {
        for (int64_t i = 0; i < walk->run; i++, out += rows * weights.width) {
            int64_t a = walk->at[0] + i * walk->steps[0];
            int64_t b = walk->at[1] + i * walk->steps[1];

            weights.at = all + b * weights.depth * weights.width;
            if (b != chosen && !nf_multiplier_choose(pass->multiplier, 0, 1, &weights,
                                                     pass->fixed && right.axes == 0, pass->error))
                return false;
            chosen = b;
            add_rows(pass, &weights, nf_tensor_at(pass->in[0], a * rows * weights.depth), out,
                     rows);
        }
    }
    return true;
}

static bool matmul(struct nf_pass *pass)
{
    const struct nf_dims *a = &pass->in[0]->shape;
    const struct nf_dims *b = &pass->in[1]->shape;
    struct nf_dims right = stack_of(pass->in[1]);
    struct nf_walk walk = {stack_of(pass->in[0])};

    if (a->axes == 0 || b->axes == 0 || a->lengths[a->axes - 1] != b->lengths[right.axes] ||
        !nf_broadcast(&walk.shape, &right, pass->error))
        return misfit(pass);
    int64_t rows = a->axes > 1 ? a->lengths[a->axes - 2] : 1;
    int64_t width = b->axes > 1 ? b->lengths[b->axes - 1] : 1;
    struct nf_dims shape = walk.shape;
    if (a->axes > 1)
        shape.lengths[shape.axes++] = rows;
    if (b->axes > 1)
        shape.lengths[shape.axes++] = width;
    return nf_pass_make(pass, shape) && start_from_bias(pass) &&
           multiply_stacks(
               pass, &walk,
               (struct nf_weights){pass->in[1]->data, b->lengths[right.axes], width, width, 1, 1},
               rows);
}

#define TRAITS (NF_ON_FLOATS | NF_SAME_TYPES | NF_MULTIPLIES)

const struct nf_layer_kind nf_dense_layers[] = {
    {"Gemm", gemm, 2, 3, "alpha:f beta:f transA:i transB:i broadcast:i", TRAITS},
    {"MatMul", matmul, 2, 2, "", TRAITS},
    {0},
};
