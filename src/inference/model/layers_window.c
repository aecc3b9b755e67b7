/* Convolution and pooling: a window slides over up to three axes. */
#include "inference/model/layer.h"

#include <math.h>
#include <string.h>

#define SPACE 3 /* The number of spatial axes. Missing ones come first, with a length of 1. */
/* The limit for a kernel's length, a stride, a dilation, a pad and the groups. */
#define SETTING_MAX 65536
#define KERNEL_MAX (1 << 24) /* The most elements in a kernel. */

struct slide {
    int64_t length;
    int64_t kernel;
    int64_t stride;
    int64_t dilation;
    int64_t before; /* The padding in front. */
    int64_t after;
    int64_t places;
};

struct window {
    struct slide along[SPACE];
    int64_t length; /* These three are products over the axes. */
    int64_t kernel;
    int64_t places;
    struct nf_dims shape; /* The output's shape, if it keeps the channels. */
};

/* ---- Geometry ---- */

static bool check_window(struct nf_pass *pass)
{
    static const char *const names[] = {"pads", "kernel_shape", "strides", "dilations"};
    bool automatic = strcmp(nf_pass_text(pass, "auto_pad", "NOTSET"), "NOTSET") != 0;

    for (size_t setting = 0; setting < NF_LENGTH(names); setting++) {
        const struct nf_tensor *list = nf_pass_attribute(pass, names[setting]);
        int low = setting > 0;

        for (int64_t i = 0; list && i < list->count; i++) {
            int64_t value = nf_tensor_integer(list, i);

            if (value < low || value > SETTING_MAX)
                return nf_refuse(pass, "'%s' must be from %d to %d", names[setting], low,
                                 SETTING_MAX);
            if (setting == 0 && value > 0 && automatic)
                return nf_refuse(pass, "it has both 'pads' and 'auto_pad'");
        }
    }
    return true;
}

static bool read_setting(struct nf_pass *pass, const char *name, int64_t count, int64_t index,
                         int64_t *value)
{
    const struct nf_tensor *list = nf_pass_attribute(pass, name);

    if (list && list->count != count)
        return nf_refuse(pass, "'%s' does not fit an input of shape %s", name,
                         nf_dims_format(&pass->in[0]->shape).text);
    *value = list ? nf_tensor_integer(list, index) : *value;
    return true;
}

static bool count_places(struct nf_pass *pass, struct slide *slide)
{
    const char *padding = nf_pass_text(pass, "auto_pad", "NOTSET");
    int64_t reach = (slide->kernel - 1) * slide->dilation + 1;

    if (strncmp(padding, "SAME", 4) == 0) {
        slide->places = (slide->length + slide->stride - 1) / slide->stride;
        int64_t both = (slide->places - 1) * slide->stride + reach - slide->length;

        both = both < 0 ? 0 : both;
        slide->before = (both + (strcmp(padding, "SAME_LOWER") == 0)) / 2;
        slide->after = both - slide->before;
        return true;
    }
    bool rounds_up = nf_pass_integer(pass, "ceil_mode", 0) != 0;
    int64_t room =
        slide->before + slide->length + slide->after - reach + (rounds_up ? slide->stride - 1 : 0);
    slide->places = room / slide->stride + 1;
    if (rounds_up && (slide->places - 1) * slide->stride >= slide->before + slide->length)
        slide->places--;
    return room >= 0 || nf_refuse(pass, "its window is larger than an input of shape %s",
                                  nf_dims_format(&pass->in[0]->shape).text);
}

/* `kernel` is the shape of a convolution's weights, or NULL. */
static bool read_window(struct nf_pass *pass, const struct nf_dims *kernel, struct window *window)
{
    const struct nf_dims *in = &pass->in[0]->shape;
    int64_t axes = (int64_t)in->axes - 2;

    if (axes < 1 || axes > SPACE || (kernel && kernel->axes != in->axes))
        return nf_refuse(pass, "it does not apply to an input of shape %s",
                         nf_dims_format(in).text);
    *window = (struct window){.length = 1, .kernel = 1, .places = 1, .shape = *in};
    for (int64_t i = 0; i < SPACE; i++) {
        struct slide *slide = &window->along[i];
        int64_t axis = i + axes - SPACE;

        *slide = (struct slide){1, 1, 1, 1, .places = 1};
        if (axis < 0)
            continue;
        slide->length = in->lengths[2 + axis];
        slide->kernel = kernel ? kernel->lengths[2 + axis] : 1;
        if (slide->kernel < 1 || slide->kernel > SETTING_MAX)
            return nf_refuse(pass, "its weights' lengths must be from 1 to %d", SETTING_MAX);
        if (!read_setting(pass, "kernel_shape", axes, axis, &slide->kernel) ||
            !read_setting(pass, "strides", axes, axis, &slide->stride) ||
            !read_setting(pass, "dilations", axes, axis, &slide->dilation) ||
            !read_setting(pass, "pads", 2 * axes, axis, &slide->before) ||
            !read_setting(pass, "pads", 2 * axes, axes + axis, &slide->after) ||
            !count_places(pass, slide))
            return false;
        if (kernel && slide->kernel != kernel->lengths[2 + axis])
            return nf_refuse(pass, "'kernel_shape' differs from the weights' shape");
        window->shape.lengths[2 + axis] = slide->places;
        window->length *= slide->length;
        window->kernel *= slide->kernel;
        window->places = (int64_t)nf_min((uint64_t)(window->places * slide->places), INT32_MAX);
    }
    return window->kernel <= KERNEL_MAX ||
           nf_refuse(pass, "its window has over %d elements", KERNEL_MAX);
}

/* Returns where a tap lies in the input, along one axis. */
static int64_t tap_at(const struct slide *slide, int64_t place, int64_t tap)
{
    return place * slide->stride - slide->before + tap * slide->dilation;
}

static bool is_inside(const struct slide *slide, int64_t at)
{
    return at >= 0 && at < slide->length;
}

enum {
    ON_PADDING = -1,
    PAST_PADDING = -2
};

/* Finds each tap's offset within a channel, for one position of the window. */
static void find_taps(const struct window *window, int64_t place, int32_t *taps)
{
    const struct slide *along = window->along;
    int64_t x = place % along[2].places;
    int64_t y = place / along[2].places % along[1].places;
    int64_t z = place / along[2].places / along[1].places;

    for (int64_t line = 0; line < along[0].kernel * along[1].kernel; line++) {
        int64_t deep = tap_at(&along[0], z, line / along[1].kernel);
        int64_t down = tap_at(&along[1], y, line % along[1].kernel);
        bool inside = is_inside(&along[0], deep) && is_inside(&along[1], down);
        bool past =
            deep >= along[0].length + along[0].after || down >= along[1].length + along[1].after;

        for (int64_t tap = 0; tap < along[2].kernel; tap++) {
            int64_t across = tap_at(&along[2], x, tap);

            if (inside && is_inside(&along[2], across))
                *taps++ = (int32_t)((deep * along[1].length + down) * along[2].length + across);
            else
                *taps++ =
                    past || across >= along[2].length + along[2].after ? PAST_PADDING : ON_PADDING;
        }
    }
}

/* ---- Convolution: each place's patch is a row of a matrix product ---- */

struct convolution {
    struct window window;
    struct nf_weights weights; /* The weights of one group. */
    int32_t *taps;
    float *patches;
    float *sums;
    int64_t rows; /* The rows that `patches` and `sums` hold. */
};

static void cut_patch(const struct convolution *c, const float *in, int64_t place, float *patch)
{
    int64_t kernel = c->window.kernel;

    find_taps(&c->window, place, c->taps);
    for (float *end = patch + c->weights.depth; patch < end;
         patch += kernel, in += c->window.length) {
        for (int64_t tap = 0; tap < kernel; tap++)
            patch[tap] = c->taps[tap] >= 0 ? in[c->taps[tap]] : 0;
    }
}

static void convolve_group(struct nf_pass *pass, const struct convolution *c, const float *in,
                           const float *bias, float *out)
{
    int64_t width = c->weights.width;

    for (int64_t first = 0; first < c->window.places; first += c->rows) {
        int64_t rows = (int64_t)nf_min((uint64_t)c->rows, (uint64_t)(c->window.places - first));

        for (int64_t row = 0; row < rows; row++) {
            cut_patch(c, in, first + row, c->patches + row * c->weights.depth);
            for (int64_t j = 0; j < width; j++)
                c->sums[row * width + j] = bias ? bias[j] : 0;
            nf_multiplier_add(pass->multiplier, c->patches + row * c->weights.depth,
                              c->sums + row * width);
        }
        nf_multiplier_flush(pass->multiplier);
        for (int64_t j = 0; j < width; j++) {
            for (int64_t row = 0; row < rows; row++)
                out[j * c->window.places + first + row] = c->sums[row * width + j];
        }
    }
}

static bool make_scratch(struct nf_pass *pass, unsigned which, int64_t words)
{
    return nf_tensor_make(&pass->scratch[which], NETFOLD_FLOAT32, (struct nf_dims){1, {words}},
                          pass->error);
}

static bool prepare(struct nf_pass *pass, int64_t groups, struct convolution *c)
{
    const struct nf_dims *in = &pass->in[0]->shape;
    const struct nf_dims *kernel = &pass->in[1]->shape;

    if (!read_window(pass, kernel, &c->window))
        return false;
    if (groups < 1 || groups > SETTING_MAX || kernel->lengths[1] * groups != in->lengths[1] ||
        kernel->lengths[0] % groups != 0 ||
        (pass->in[2] && pass->in[2]->count != kernel->lengths[0]))
        return nf_refuse(
            pass,
            "its weights of shape %s, its bias and its groups do not fit an input of shape %s",
            nf_dims_format(kernel).text, nf_dims_format(in).text);
    int64_t depth = kernel->lengths[1] * c->window.kernel;
    c->weights = (struct nf_weights){NULL, depth, kernel->lengths[0] / groups, 1, depth, 1};
    c->window.shape.lengths[1] = kernel->lengths[0];
    c->rows = depth + c->weights.width > SETTING_MAX ? 1 : NF_ROWS_MAX;
    if (!nf_pass_make(pass, c->window.shape) || !make_scratch(pass, 0, c->window.kernel) ||
        !make_scratch(pass, 1, c->rows * (depth + c->weights.width)))
        return false;
    c->taps = pass->scratch[0].data;
    c->patches = pass->scratch[1].data;
    c->sums = c->patches + c->rows * depth;
    return true;
}

static bool convolve(struct nf_pass *pass)
{
    int64_t groups = nf_pass_integer(pass, "group", 1);
    struct convolution c;

    if (!prepare(pass, groups, &c))
        return false;
    int64_t width = c.weights.width;
    int64_t channels = pass->in[1]->shape.lengths[1];
    for (int64_t i = 0; width > 0 && i < c.window.shape.lengths[0] * groups; i++) {
        int64_t group = i % groups;

        c.weights.at = nf_tensor_at(pass->in[1], group * width * c.weights.depth);
        if (!nf_multiplier_choose(pass->multiplier, (uint32_t)group, (uint32_t)groups, &c.weights,
                                  pass->fixed, pass->error))
            return false;
        convolve_group(pass, &c, nf_tensor_at(pass->in[0], i * channels * c.window.length),
                       pass->in[2] ? nf_tensor_at(pass->in[2], group * width) : NULL,
                       nf_tensor_at(pass->out[0], i * width * c.window.places));
    }
    return true;
}

/* ---- Pooling ---- */

/* Returns the tap with the largest value, or -1 if all lie on padding. A NaN wins. */
static int32_t find_largest(const float *in, const int32_t *taps, int64_t count)
{
    int32_t best = -1;

    for (int64_t i = 0; i < count; i++) {
        if (taps[i] >= 0 && (best < 0 || in[taps[i]] > in[best] || isnan(in[taps[i]])))
            best = taps[i];
    }
    return best;
}

static float average(const float *in, const int32_t *taps, int64_t count, bool with_padding)
{
    double total = 0;
    int64_t counted = 0;

    for (int64_t i = 0; i < count; i++) {
        total += taps[i] >= 0 ? in[taps[i]] : 0;
        counted += taps[i] >= (with_padding ? ON_PADDING : 0);
    }
    return (float)(total / (double)counted);
}

static int64_t in_column_order(const struct window *window, int64_t at)
{
    const struct slide *along = window->along;
    int64_t line = at / along[2].length;

    return line / along[1].length +
           along[0].length * (line % along[1].length + along[1].length * (at % along[2].length));
}

static void pool_place(struct nf_pass *pass, const struct window *window, const int32_t *taps,
                       int64_t place)
{
    bool averages = strcmp(pass->layer->kind->name, "AveragePool") == 0;
    bool with_padding = nf_pass_integer(pass, "count_include_pad", 0) != 0;
    bool by_columns = nf_pass_integer(pass, "storage_order", 0) != 0;
    float *out = pass->out[0]->data;

    for (int64_t channel = 0, at = place; at < pass->out[0]->count;
         channel++, at += window->places) {
        const float *in = nf_tensor_at(pass->in[0], channel * window->length);

        if (averages) {
            out[at] = average(in, taps, window->kernel, with_padding);
            continue;
        }
        int32_t best = find_largest(in, taps, window->kernel);
        out[at] = best >= 0 ? in[best] : -INFINITY;
        if (pass->out[1])
            ((int64_t *)pass->out[1]->data)[at] =
                channel * window->length +
                (by_columns && best >= 0 ? in_column_order(window, best) : best);
    }
}

static bool pool(struct nf_pass *pass)
{
    struct window window;

    if (!read_window(pass, NULL, &window) || !nf_pass_make(pass, window.shape) ||
        !make_scratch(pass, 0, window.kernel) ||
        (pass->out[1] && !nf_tensor_make(pass->out[1], NETFOLD_INT64, window.shape, pass->error)))
        return false;
    for (int64_t place = 0; pass->out[0]->count > 0 && place < window.places; place++) {
        find_taps(&window, place, pass->scratch[0].data);
        pool_place(pass, &window, pass->scratch[0].data, place);
        nf_multiplier_yield(pass->multiplier);
    }
    return true;
}

#define SLIDING "auto_pad:s=NOTSET|VALID|SAME_UPPER|SAME_LOWER dilations:I pads:I strides:I "

const struct nf_layer_kind nf_window_layers[] = {
    {"Conv", convolve, 2, 3, SLIDING "kernel_shape:I group:i",
     NF_ON_FLOATS | NF_SAME_TYPES | NF_MULTIPLIES, .check = check_window},
    {"MaxPool", pool, 1, 1, SLIDING "!kernel_shape:I ceil_mode:i=0|1 storage_order:i=0|1",
     NF_ON_FLOATS, .outputs_max = 2, .check = check_window},
    {"AveragePool", pool, 1, 1, SLIDING "!kernel_shape:I ceil_mode:i=0|1 count_include_pad:i=0|1",
     NF_ON_FLOATS, .check = check_window},
    {0},
};
