/* Operators that move elements about. */
#include "inference/model/layer.h"
#include "inference/model/walk.h"

#include <inttypes.h>
#include <string.h>

#define PAD_MAX (1 << 30)

/* Creates the first output and fills it. The caller has set walker 1 to read the input. */
static bool fill(struct nf_pass *pass, struct nf_walk *walk)
{
    if (!nf_pass_make(pass, walk->shape))
        return false;
    nf_walk_bind(walk, 0, &pass->out[0]->shape);
    nf_walk_copy(walk, pass->out[0], pass->in[0]);
    return true;
}

static int64_t stride_of(const struct nf_tensor *tensor, uint32_t axis)
{
    return nf_dims_count(&tensor->shape, axis + 1, tensor->shape.axes);
}

static bool transpose(struct nf_pass *pass)
{
    const struct nf_tensor *list = nf_pass_attribute(pass, "perm");
    const struct nf_tensor *in = pass->in[0];
    struct nf_walk walk = {in->shape};
    struct nf_axes order;

    if (!nf_pass_axes(pass, list, in->shape.axes, &order))
        return false;
    if (order.count != in->shape.axes)
        return nf_refuse(pass, "'perm' does not fit the shape %s", nf_dims_format(&in->shape).text);
    for (uint32_t axis = 0; axis < order.count; axis++) {
        uint32_t source = list ? order.at[axis] : order.count - 1 - axis;

        walk.shape.lengths[axis] = in->shape.lengths[source];
        walk.strides[1][axis] = stride_of(in, source);
    }
    return fill(pass, &walk);
}

static bool expand(struct nf_pass *pass)
{
    struct nf_walk walk = {0};

    if (!nf_pass_dims(pass, pass->in[1], &walk.shape) ||
        !nf_broadcast(&walk.shape, &pass->in[0]->shape, pass->error))
        return false;
    nf_walk_bind(&walk, 1, &pass->in[0]->shape);
    return fill(pass, &walk);
}

static int64_t clamp(int64_t value, int64_t low, int64_t high)
{
    value = value < low ? low : value;
    return value > high ? high : value;
}

static void cut_axis(struct nf_walk *walk, uint32_t axis, int64_t start, int64_t end, int64_t step)
{
    int64_t length = walk->shape.lengths[axis];
    int64_t back = step < 0;

    step = clamp(step, -length - 1, length + 1);
    start = clamp(start < 0 ? start + length : start, 0, length - back);
    end = clamp(end < 0 ? end + length : end, -back, length - back);
    walk->shape.lengths[axis] = clamp((end - start + step + (back ? 1 : -1)) / step, 0, length);
    walk->at[1] += start * walk->strides[1][axis];
    walk->strides[1][axis] *= step;
}

static bool slice(struct nf_pass *pass)
{
    const struct nf_tensor *starts = nf_pass_operand(pass, "starts", 1);
    const struct nf_tensor *ends = nf_pass_operand(pass, "ends", 2);
    const struct nf_tensor *list = nf_pass_operand(pass, "axes", 3);
    const struct nf_tensor *steps = pass->in[4];
    struct nf_walk walk = {pass->in[0]->shape};
    struct nf_axes axes;

    if (!nf_pass_axes(pass, list, walk.shape.axes, &axes))
        return false;
    if (!starts || !ends || ends->count != starts->count || starts->count > axes.count ||
        (list && list->count != starts->count) || (steps && steps->count != starts->count))
        return nf_refuse(pass, "its starts, ends, axes and steps do not go together");
    nf_walk_bind(&walk, 1, &pass->in[0]->shape);
    for (int64_t i = 0; i < starts->count; i++) {
        int64_t step = steps ? nf_tensor_integer(steps, i) : 1;

        if (step == 0)
            return nf_refuse(pass, "a step is 0");
        cut_axis(&walk, axes.at[i], nf_tensor_integer(starts, i), nf_tensor_integer(ends, i), step);
    }
    return fill(pass, &walk);
}

/* Copies a part to or from its place along an axis of the whole. */
static void move_part(struct nf_tensor *to, const struct nf_tensor *from, bool joining,
                      uint32_t axis, int64_t place)
{
    const struct nf_tensor *whole = joining ? to : from;
    struct nf_walk walk = {joining ? from->shape : to->shape};

    nf_walk_bind(&walk, 0, &to->shape);
    nf_walk_bind(&walk, 1, &from->shape);
    walk.at[!joining] = place * stride_of(whole, axis);
    nf_walk_copy(&walk, to, from);
}

static bool concat(struct nf_pass *pass)
{
    struct nf_dims shape = pass->in[0]->shape;
    uint32_t axis = 0;
    int64_t place = 0;

    if (!nf_pass_axis(pass, nf_pass_integer(pass, "axis", 0), shape.axes, &axis))
        return false;
    for (uint32_t i = 0; i < pass->layer->input_count; i++) {
        shape.lengths[axis] = pass->in[i]->shape.lengths[axis];
        if (!nf_dims_equal(&shape, &pass->in[i]->shape))
            return nf_refuse(pass, "it cannot join the shapes %s and %s",
                             nf_dims_format(&pass->in[0]->shape).text,
                             nf_dims_format(&pass->in[i]->shape).text);
        place += shape.lengths[axis];
    }
    shape.lengths[axis] = place;
    if (!nf_pass_make(pass, shape))
        return false;
    for (uint32_t i = pass->layer->input_count; i-- > 0;) {
        place -= pass->in[i]->shape.lengths[axis];
        move_part(pass->out[0], pass->in[i], true, axis, place);
    }
    return true;
}

static bool split(struct nf_pass *pass)
{
    const struct nf_tensor *sizes = nf_pass_operand(pass, "split", 1);
    struct nf_dims shape = pass->in[0]->shape;
    int64_t parts = pass->layer->output_count;
    uint32_t axis = 0;
    int64_t place = 0;

    if (!nf_pass_axis(pass, nf_pass_integer(pass, "axis", 0), shape.axes, &axis))
        return false;
    if ((sizes ? sizes->count : nf_pass_integer(pass, "num_outputs", parts)) != parts)
        return nf_refuse(pass, "it has not as many outputs as parts");
    int64_t length = shape.lengths[axis];
    for (int64_t i = 0; i < parts; i++, place += shape.lengths[axis]) {
        shape.lengths[axis] = sizes ? nf_tensor_integer(sizes, i)
                                    : clamp((length + parts - 1) / parts, 0, length - place);
        if (shape.lengths[axis] < 0 || shape.lengths[axis] > length - place ||
            (i == parts - 1 && shape.lengths[axis] != length - place))
            return nf_refuse(pass, "its parts do not add up to %" PRId64, length);
        if (!pass->out[i])
            continue;
        if (!nf_tensor_make(pass->out[i], pass->in[0]->type, shape, pass->error))
            return false;
        move_part(pass->out[i], pass->in[0], false, axis, place);
    }
    return true;
}

static bool gather(struct nf_pass *pass)
{
    const struct nf_tensor *in = pass->in[0];
    const struct nf_tensor *indices = pass->in[1];
    struct nf_dims shape = {0};
    uint32_t axis = 0;

    if (!nf_pass_axis(pass, nf_pass_integer(pass, "axis", 0), in->shape.axes, &axis))
        return false;
    if (in->shape.axes - 1 + indices->shape.axes > NF_TENSOR_AXES)
        return nf_refuse(pass, "a tensor has up to %d axes", NF_TENSOR_AXES);
    for (uint32_t i = 0; i < in->shape.axes; i++) {
        for (uint32_t j = 0; j < (i == axis ? indices->shape.axes : 1); j++)
            shape.lengths[shape.axes++] =
                i == axis ? indices->shape.lengths[j] : in->shape.lengths[i];
    }
    if (!nf_pass_make(pass, shape))
        return false;
    int64_t length = in->shape.lengths[axis];
    int64_t piece = stride_of(in, axis);
    for (int64_t i = 0; i * piece < pass->out[0]->count; i++) {
        int64_t index = nf_tensor_integer(indices, i % indices->count);

        if (index < -length || index >= length)
            return nf_refuse(pass, "there is no index %" PRId64 " among %" PRId64, index, length);
        index += i / indices->count * length + (index < 0 ? length : 0);
        memcpy(nf_tensor_at(pass->out[0], i * piece), nf_tensor_at(in, index * piece),
               (size_t)piece * nf_element_size(in->type));
    }
    return true;
}

/* Returns the index from which a padded position takes its value, or -1 for the constant. */
static int64_t source_of(int64_t place, int64_t length, char mode)
{
    int64_t period = mode == 'w' ? length : 2 * length - 2;

    if (place >= 0 && place < length)
        return place;
    if (mode == 'c')
        return -1;
    if (mode == 'e' || period == 0)
        return clamp(place, 0, length - 1);
    place = (place % period + period) % period;
    return place < length ? place : period - place;
}

/* The padding along one axis. Negative pads cut first, and positive ones are added around what is
 * left. */
struct margins {
    int64_t added; /* The padding added in front. */
    int64_t cut;
    int64_t kept;
};

static void fill_padded(struct nf_pass *pass, const struct margins *margins)
{
    const struct nf_tensor *value = nf_pass_operand(pass, "value", 2);
    const struct nf_tensor *in = pass->in[0];
    struct nf_tensor *out = pass->out[0];
    long double constant = value && value->count > 0 ? nf_tensor_get(value, 0) : 0;
    char mode = *nf_pass_text(pass, "mode", "constant");

    for (int64_t i = 0; i < out->count; i++) {
        int64_t from = 0;
        int64_t rest = i;
        int64_t stride = 1;

        for (uint32_t axis = in->shape.axes; from >= 0 && axis-- > 0;) {
            int64_t place = source_of(rest % out->shape.lengths[axis] - margins[axis].added,
                                      margins[axis].kept, mode);

            from = place < 0 ? -1 : from + (margins[axis].cut + place) * stride;
            rest /= out->shape.lengths[axis];
            stride *= in->shape.lengths[axis];
        }
        nf_tensor_set(out, i, from < 0 ? constant : nf_tensor_get(in, from));
    }
}

static bool pad(struct nf_pass *pass)
{
    const struct nf_tensor *pads = nf_pass_operand(pass, "pads", 1);
    bool constant = *nf_pass_text(pass, "mode", "constant") == 'c';
    struct nf_dims shape = pass->in[0]->shape;
    struct margins margins[NF_TENSOR_AXES] = {0};
    struct nf_axes axes;

    if (!nf_pass_axes(pass, pass->in[3], shape.axes, &axes))
        return false;
    if (!pads || pads->count != 2 * (int64_t)axes.count)
        return nf_refuse(pass, "it needs two pads for each axis");
    for (uint32_t axis = 0; axis < shape.axes; axis++)
        margins[axis] = (struct margins){.kept = shape.lengths[axis]};
    for (uint32_t i = 0; i < axes.count; i++) {
        int64_t before = clamp(nf_tensor_integer(pads, i), -PAD_MAX, PAD_MAX + 1);
        int64_t after = clamp(nf_tensor_integer(pads, axes.count + i), -PAD_MAX, PAD_MAX + 1);
        struct margins *margin = &margins[axes.at[i]];

        margin->added = before > 0 ? before : 0;
        margin->cut = margin->added - before;
        margin->kept += (after < 0 ? after : 0) - margin->cut;
        shape.lengths[axes.at[i]] += before + after;
        if (!constant && margin->kept <= 0 && shape.lengths[axes.at[i]] > 0)
            return nf_refuse(pass, "an empty axis can be padded only with a constant");
    }
    if (!nf_pass_make(pass, shape))
        return false;
    fill_padded(pass, margins);
    return true;
}

const struct nf_layer_kind nf_moving_layers[] = {
    {"Transpose", transpose, 1, 1, "perm:I"},
    {"Expand", expand, 2, 2, ""},
    {"Slice", slice, 1, 5, "starts:I@1 ends:I@2 axes:I@3"},
    {"Concat", concat, 1, NF_PORTS_MAX, "!axis:i", NF_SAME_TYPES},
    {"Split", split, 1, 2, "axis:i split:I@1 num_outputs:i", .outputs_max = NF_PORTS_MAX},
    {"Gather", gather, 2, 2, "axis:i"},
    {"Pad", pad, 1, 4, "mode:s=constant|reflect|edge|wrap pads:I@1 value:f@2"},
    {0},
};
