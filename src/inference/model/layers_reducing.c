/* Operators that look along axes: reductions, Softmax and normalisation. */
#include "inference/model/layer.h"
#include "inference/model/walk.h"

#include <math.h>
#include <stdlib.h>

/* A view of a tensor as lines along some adjacent axes. */
struct lines {
    int64_t count;
    int64_t length;
    int64_t step; /* The distance between a line's elements. */
};

static struct lines lines_of(const struct nf_dims *shape, uint32_t first, uint32_t end)
{
    int64_t step = nf_dims_count(shape, end, shape->axes);

    return (struct lines){nf_dims_count(shape, 0, first) * step, nf_dims_count(shape, first, end),
                          step};
}

static int64_t start_of(const struct lines *lines, int64_t line)
{
    return line / lines->step * lines->step * lines->length + line % lines->step;
}

/* Removes the axes that are set in `bits`, or with `keeps` gives them a length of 1. */
static struct nf_dims reduced(const struct nf_dims *shape, unsigned bits, bool keeps)
{
    struct nf_dims rest = {0};

    for (uint32_t axis = 0; axis < shape->axes; axis++) {
        if (keeps || !(bits >> axis & 1))
            rest.lengths[rest.axes++] = bits >> axis & 1 ? 1 : shape->lengths[axis];
    }
    return rest;
}

/* ---- Reductions ---- */

static const netfold_op sum = NETFOLD_SUM;
static const netfold_op mean = NETFOLD_AVG;
static const netfold_op largest = NETFOLD_MAX;

static void accumulate(const struct nf_tensor *in, unsigned bits, netfold_op op,
                       long double *totals)
{
    struct nf_dims kept = reduced(&in->shape, bits, true);
    struct nf_walk walk = {in->shape};

    nf_walk_bind(&walk, 0, &kept);
    nf_walk_bind(&walk, 1, &in->shape);
    for (nf_walk_start(&walk); walk.runs_left > 0; nf_walk_next(&walk)) {
        for (int64_t i = 0; i < walk.run; i++) {
            long double *total = &totals[walk.at[0] + i * walk.steps[0]];
            long double value = nf_tensor_get(in, walk.at[1] + i);

            if (op != NETFOLD_MAX)
                *total += value;
            else if (value > *total || isnan(value))
                *total = value;
        }
    }
}

static bool reduce_axes(struct nf_pass *pass, unsigned bits)
{
    netfold_op op = *(const netfold_op *)pass->layer->kind->detail;
    const struct nf_tensor *in = pass->in[0];
    struct nf_tensor *out = pass->out[0];

    if (!nf_pass_make(pass, reduced(&in->shape, bits, nf_pass_integer(pass, "keepdims", 1) != 0)))
        return false;
    long double *totals = calloc((size_t)out->count + 1, sizeof *totals);
    if (!totals)
        return nf_fail_memory(pass->error);
    for (int64_t i = 0; op == NETFOLD_MAX && in->type != NETFOLD_BOOL && i < out->count; i++)
        totals[i] = -INFINITY;
    accumulate(in, bits, op, totals);
    for (int64_t i = 0; i < out->count; i++) {
        int64_t each = op == NETFOLD_AVG ? in->count / out->count : 1;

        nf_tensor_set(out, i, totals[i] / (long double)each);
    }
    free(totals);
    return true;
}

static bool reduce(struct nf_pass *pass)
{
    const struct nf_tensor *list = nf_pass_operand(pass, "axes", 1);
    struct nf_axes axes;

    list = list && list->count > 0 ? list : NULL;
    if (!list && nf_pass_integer(pass, "noop_with_empty_axes", 0) != 0)
        return reduce_axes(pass, 0);
    return nf_pass_axes(pass, list, pass->in[0]->shape.axes, &axes) && reduce_axes(pass, axes.bits);
}

/* Pools over all axes but the samples and the channels. */
static bool pool_globally(struct nf_pass *pass)
{
    return reduce_axes(pass, ~3U);
}

static bool find_largest(struct nf_pass *pass)
{
    const struct nf_tensor *in = pass->in[0];
    bool takes_last = nf_pass_integer(pass, "select_last_index", 0) != 0;
    uint32_t axis = 0;

    if (!nf_pass_axis(pass, nf_pass_integer(pass, "axis", 0), in->shape.axes, &axis) ||
        !nf_tensor_make(pass->out[0], NETFOLD_INT64,
                        reduced(&in->shape, 1U << axis, nf_pass_integer(pass, "keepdims", 1) != 0),
                        pass->error))
        return false;
    struct lines lines = lines_of(&in->shape, axis, axis + 1);
    if (lines.length == 0)
        return nf_refuse(pass, "its axis is empty");
    for (int64_t line = 0; line < lines.count; line++) {
        int64_t *best = nf_tensor_at(pass->out[0], line);
        long double most = 0;

        for (int64_t i = 0; i < lines.length; i++) {
            long double value = nf_tensor_get(in, start_of(&lines, line) + i * lines.step);

            if (i == 0 || value > most || (takes_last && value == most)) {
                most = value;
                *best = i;
            }
        }
    }
    return true;
}

/* ---- Softmax ---- */

static void soften(const float *in, float *out, const struct lines *lines, bool logarithm)
{
    int64_t end = lines->length * lines->step;
    float most = -INFINITY;
    double total = 0;

    for (int64_t i = 0; i < end; i += lines->step)
        most = in[i] > most ? in[i] : most;
    for (int64_t i = 0; i < end; i += lines->step)
        total += out[i] = expf(in[i] - most);
    double factor = logarithm ? log(total) : 1 / total;
    for (int64_t i = 0; i < end; i += lines->step)
        out[i] = (float)(logarithm ? in[i] - most - factor : out[i] * factor);
}

/* Before opset 13, it works on all the axes from the given one on. */
static bool softmax_lines(struct nf_pass *pass, bool logarithm)
{
    const struct nf_tensor *in = pass->in[0];
    bool flattens = pass->layer->opset < 13;
    uint32_t axis = 0;

    if (!nf_pass_axis(pass, nf_pass_integer(pass, "axis", flattens ? 1 : -1), in->shape.axes,
                      &axis) ||
        !nf_pass_make(pass, in->shape))
        return false;
    struct lines lines = lines_of(&in->shape, axis, flattens ? in->shape.axes : axis + 1);
    for (int64_t line = 0; lines.length > 0 && line < lines.count; line++)
        soften(nf_tensor_at(in, start_of(&lines, line)),
               nf_tensor_at(pass->out[0], start_of(&lines, line)), &lines, logarithm);
    return true;
}

static bool softmax(struct nf_pass *pass)
{
    return softmax_lines(pass, false);
}

static bool log_softmax(struct nf_pass *pass)
{
    return softmax_lines(pass, true);
}

/* ---- Normalisation ---- */

static bool normalise_batch(struct nf_pass *pass)
{
    const struct nf_tensor *in = pass->in[0];
    int64_t channels = in->shape.axes > 1 ? in->shape.lengths[1] : 1;
    int64_t length = nf_dims_count(&in->shape, 2, in->shape.axes);
    float epsilon = nf_pass_real(pass, "epsilon", 1e-5F);

    for (int i = 1; i < 5; i++) {
        if (pass->in[i]->count != channels)
            return nf_refuse(pass, "its input %d does not fit the shape %s", i + 1,
                             nf_dims_format(&in->shape).text);
    }
    if (!nf_pass_make(pass, in->shape))
        return false;
    const float *scales = pass->in[1]->data;
    const float *biases = pass->in[2]->data;
    const float *means = pass->in[3]->data;
    const float *variances = pass->in[4]->data;
    for (int64_t at = 0, c = 0; at < in->count; at += length, c = c + 1 < channels ? c + 1 : 0) {
        const float *from = nf_tensor_at(in, at);
        float *to = nf_tensor_at(pass->out[0], at);
        float scale = scales[c] / sqrtf(variances[c] + epsilon);

        for (int64_t i = 0; i < length; i++)
            to[i] = (from[i] - means[c]) * scale + biases[c];
    }
    return true;
}

static void standardise(struct nf_pass *pass, int64_t line, int64_t length)
{
    const float *in = nf_tensor_at(pass->in[0], line * length);
    float *out = nf_tensor_at(pass->out[0], line * length);
    double centre = 0;
    double variance = 0;

    for (int64_t i = 0; i < length; i++)
        centre += in[i] / (double)length;
    for (int64_t i = 0; i < length; i++)
        variance += (in[i] - centre) * (in[i] - centre) / (double)length;
    double factor = 1 / sqrt(variance + nf_pass_real(pass, "epsilon", 1e-5F));
    for (int64_t i = 0; i < length; i++)
        out[i] = (float)((in[i] - centre) * factor);
    for (int i = 1; i <= 2; i++) {
        if (pass->out[i])
            nf_tensor_set(pass->out[i], line, i == 1 ? centre : factor);
    }
}

static bool scale_and_shift(struct nf_pass *pass)
{
    static const float zero = 0;
    const struct nf_tensor none = {(void *)&zero};
    const struct nf_tensor *scale = pass->in[1];
    const struct nf_tensor *bias = pass->in[2] ? pass->in[2] : &none;
    struct nf_walk walk = {pass->out[0]->shape};
    float *out = pass->out[0]->data;

    if (!nf_broadcast_into(&walk.shape, &scale->shape, pass->error) ||
        !nf_broadcast_into(&walk.shape, &bias->shape, pass->error))
        return false;
    nf_walk_bind(&walk, 0, &scale->shape);
    nf_walk_bind(&walk, 1, &bias->shape);
    for (nf_walk_start(&walk); walk.runs_left > 0; nf_walk_next(&walk)) {
        for (int64_t i = 0; i < walk.run; i++, out++)
            *out = *out * ((const float *)scale->data)[walk.at[0] + i * walk.steps[0]] +
                   ((const float *)bias->data)[walk.at[1] + i * walk.steps[1]];
    }
    return true;
}

static bool normalise_layer(struct nf_pass *pass)
{
    const struct nf_dims *shape = &pass->in[0]->shape;
    uint32_t axis = 0;

    if (!nf_pass_axis(pass, nf_pass_integer(pass, "axis", -1), shape->axes, &axis) ||
        !nf_pass_make(pass, *shape))
        return false;
    for (int i = 1; i <= 2; i++) {
        if (pass->out[i] && !nf_tensor_make(pass->out[i], NETFOLD_FLOAT32,
                                            reduced(shape, ~0U << axis, true), pass->error))
            return false;
    }
    struct lines lines = lines_of(shape, axis, shape->axes);
    for (int64_t line = 0; line < lines.count; line++)
        standardise(pass, line, lines.length);
    return scale_and_shift(pass);
}

#define REDUCING "axes:I@1 keepdims:i noop_with_empty_axes:i"

const struct nf_layer_kind nf_reducing_layers[] = {
    {"ReduceSum", reduce, 1, 2, REDUCING, .detail = &sum},
    {"ReduceMean", reduce, 1, 2, REDUCING, .detail = &mean},
    {"ReduceMax", reduce, 1, 2, REDUCING, .detail = &largest},
    {"GlobalAveragePool", pool_globally, 1, 1, "", .detail = &mean},
    {"GlobalMaxPool", pool_globally, 1, 1, "", .detail = &largest},
    {"ArgMax", find_largest, 1, 1, "axis:i keepdims:i select_last_index:i"},
    {"Softmax", softmax, 1, 1, "axis:i", NF_ON_FLOATS},
    {"LogSoftmax", log_softmax, 1, 1, "axis:i", NF_ON_FLOATS},
    {"BatchNormalization", normalise_batch, 5, 5,
     "epsilon:f momentum:f spatial:i=1 training_mode:i=0", NF_ON_FLOATS, .since = 7},
    {"LayerNormalization", normalise_layer, 2, 3, "axis:i epsilon:f stash_type:i=1", NF_ON_FLOATS,
     .outputs_max = 3},
    {0},
};
