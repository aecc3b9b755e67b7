/* Constants, and operators that change a tensor's shape or type but not its elements' order. */
#include "inference/model/layer.h"
#include "inference/model/onnx.h"
#include "inference/model/walk.h"

#include <string.h>

static bool copy_as(struct nf_pass *pass, struct nf_dims shape)
{
    if (!nf_pass_make(pass, shape))
        return false;
    if (pass->out[0]->count != pass->in[0]->count)
        return nf_refuse(pass, "the shape %s cannot become %s",
                         nf_dims_format(&pass->in[0]->shape).text, nf_dims_format(&shape).text);
    memcpy(pass->out[0]->data, pass->in[0]->data, nf_tensor_bytes(pass->in[0]));
    return true;
}

static bool identity(struct nf_pass *pass)
{
    return copy_as(pass, pass->in[0]->shape);
}

static bool dropout(struct nf_pass *pass)
{
    const struct nf_tensor *ratio = pass->in[1];
    const struct nf_tensor *training = pass->in[2];
    struct nf_tensor *mask = pass->out[1];

    if (training && training->count > 0 && nf_tensor_get(training, 0) != 0 &&
        !(ratio && ratio->count > 0 && nf_tensor_get(ratio, 0) == 0))
        return nf_refuse(pass, "training_mode is not supported");
    if (mask && !nf_tensor_make(mask, pass->layer->opset < 10 ? pass->in[0]->type : NETFOLD_BOOL,
                                pass->in[0]->shape, pass->error))
        return false;
    for (int64_t i = 0; mask && i < mask->count; i++)
        nf_tensor_set(mask, i, 1);
    return identity(pass);
}

static bool cast(struct nf_pass *pass)
{
    unsigned type = pass->in[1] ? pass->in[1]->type : 0;

    return (pass->in[1] || nf_onnx_type(nf_pass_integer(pass, "to", 0), &type, pass->error)) &&
           nf_tensor_cast(pass->out[0], pass->in[0], type, pass->error);
}

static bool constant(struct nf_pass *pass)
{
    const struct nf_attribute *only = pass->layer->attributes;

    return pass->layer->attribute_count == 1
               ? nf_tensor_cast(pass->out[0], &only->value, only->value.type, pass->error)
               : nf_refuse(pass, "it must have one value");
}

static bool constant_of_shape(struct nf_pass *pass)
{
    float zero = 0;
    const struct nf_tensor usual = {&zero, 0, NETFOLD_FLOAT32, .count = 1};
    const struct nf_tensor *given = nf_pass_attribute(pass, "value");
    const struct nf_tensor *value = given ? given : &usual;
    struct nf_walk walk = {0};

    if (value->count != 1)
        return nf_refuse(pass, "it must have one value");
    if (!nf_pass_dims(pass, pass->in[0], &walk.shape) ||
        !nf_tensor_make(pass->out[0], value->type, walk.shape, pass->error))
        return false;
    nf_walk_bind(&walk, 0, &pass->out[0]->shape);
    nf_walk_copy(&walk, pass->out[0], value);
    return true;
}

static int64_t clamp_axis(int64_t axis, int64_t axes)
{
    axis += axis < 0 ? axes : 0;
    return axis < 0 ? 0 : axis > axes ? axes : axis;
}

static bool shape_of(struct nf_pass *pass)
{
    struct nf_dims shape = pass->in[0]->shape;
    int64_t start = clamp_axis(nf_pass_integer(pass, "start", 0), shape.axes);
    int64_t end = clamp_axis(nf_pass_integer(pass, "end", shape.axes), shape.axes);
    int64_t count = end > start ? end - start : 0;
    struct nf_tensor lengths = {shape.lengths + start, 0, NETFOLD_INT64, {1, {count}}, count};

    return nf_tensor_cast(pass->out[0], &lengths, NETFOLD_INT64, pass->error);
}

static bool size_of(struct nf_pass *pass)
{
    int64_t count = pass->in[0]->count;

    return nf_tensor_cast(pass->out[0], &(struct nf_tensor){&count, 0, NETFOLD_INT64, .count = 1},
                          NETFOLD_INT64, pass->error);
}

/* A length of 0 copies the input's, and one of -1 takes what is left. */
static bool reshape(struct nf_pass *pass)
{
    const struct nf_tensor *in = pass->in[0];
    bool copies = nf_pass_integer(pass, "allowzero", 0) == 0;
    struct nf_dims shape;
    int64_t *open = NULL;
    int64_t rest = in->count;

    if (!nf_pass_dims(pass, pass->in[1], &shape))
        return false;
    for (uint32_t axis = 0; axis < shape.axes; axis++) {
        int64_t *length = &shape.lengths[axis];

        if (*length == 0 && copies && axis < in->shape.axes)
            *length = in->shape.lengths[axis];
        if (*length == -1)
            open = length;
        else if (*length > 0)
            rest /= *length;
    }
    if (open)
        *open = rest;
    return copy_as(pass, shape);
}

static bool flatten(struct nf_pass *pass)
{
    const struct nf_dims *in = &pass->in[0]->shape;
    int64_t given = nf_pass_integer(pass, "axis", 1);
    uint32_t axis = in->axes;

    return (given == in->axes || nf_pass_axis(pass, given, in->axes, &axis)) &&
           copy_as(pass, (struct nf_dims){
                             2, {nf_dims_count(in, 0, axis), nf_dims_count(in, axis, in->axes)}});
}

static bool squeeze(struct nf_pass *pass)
{
    const struct nf_tensor *list = nf_pass_operand(pass, "axes", 1);
    const struct nf_dims *in = &pass->in[0]->shape;
    struct nf_dims shape = {0};
    struct nf_axes axes;

    if (!nf_pass_axes(pass, list, in->axes, &axes))
        return false;
    for (uint32_t axis = 0; axis < in->axes; axis++) {
        if (!(axes.bits >> axis & 1) || (!list && in->lengths[axis] != 1))
            shape.lengths[shape.axes++] = in->lengths[axis];
    }
    return copy_as(pass, shape);
}

static bool unsqueeze(struct nf_pass *pass)
{
    const struct nf_tensor *list = nf_pass_operand(pass, "axes", 1);
    const struct nf_dims *in = &pass->in[0]->shape;
    struct nf_axes axes;

    if (!list || in->axes + list->count > NF_TENSOR_AXES)
        return nf_refuse(pass, "it needs axes, for a tensor of up to %d", NF_TENSOR_AXES);
    struct nf_dims shape = {in->axes + (uint32_t)list->count};
    if (!nf_pass_axes(pass, list, shape.axes, &axes))
        return false;
    for (uint32_t axis = 0, next = 0; axis < shape.axes; axis++)
        shape.lengths[axis] = axes.bits >> axis & 1 ? 1 : in->lengths[next++];
    return copy_as(pass, shape);
}

/* These two attributes matter only to 8-bit floats. */
#define CASTING "saturate:i round_mode:s=up|down|nearest"

const struct nf_layer_kind nf_shaping_layers[] = {
    {"Identity", identity, 1, 1, ""},
    {"Dropout", dropout, 1, 3, "ratio:f seed:i", .since = 7, .outputs_max = 2},
    {"Cast", cast, 1, 1, "!to:i=1|2|3|4|5|6|7|9|10|11|12|13|16 " CASTING},
    {"CastLike", cast, 2, 2, CASTING},
    {"Constant", constant, 0, 0, "value:t value_float:f value_floats:F value_int:i value_ints:I"},
    {"ConstantOfShape", constant_of_shape, 1, 1, "value:t"},
    {"Shape", shape_of, 1, 1, "start:i end:i"},
    {"Size", size_of, 1, 1, ""},
    {"Reshape", reshape, 2, 2, "allowzero:i"},
    {"Flatten", flatten, 1, 1, "axis:i"},
    {"Squeeze", squeeze, 1, 2, "axes:I@1"},
    {"Unsqueeze", unsqueeze, 1, 2, "axes:I@1"},
    {0},
};
