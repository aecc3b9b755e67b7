/* Functions of one element. */
#include "inference/model/layer.h"

#include <math.h>
#include <string.h>

struct constants {
    double alpha;
    double beta; /* Some functions call this gamma. */
};

struct function {
    double (*of)(double x, struct constants c);
    enum {
        ARITHMETIC,
        ACTIVATION /* The photonic engine looks it up in a table. */
    } role;
    bool on_integers; /* It works on integers, as |x| f(sign x), which stays exact. */
    struct constants usual;
};

#define FUNCTION(name, expression)                   \
    static double name(double x, struct constants c) \
    {                                                \
        (void)c;                                     \
        return expression;                           \
    }

// clang-format off
FUNCTION(relu, x < 0 ? 0 : x)
FUNCTION(leaky_relu, x < 0 ? c.alpha * x : x)
FUNCTION(thresholded_relu, x > c.alpha ? x : 0)
FUNCTION(sigmoid, 1 / (1 + exp(-x)))
FUNCTION(hyperbolic_tangent, tanh(x))
FUNCTION(selu, c.beta * (x > 0 ? x : c.alpha * expm1(x)))
FUNCTION(celu, x > 0 ? x : c.alpha * expm1(x / c.alpha))
FUNCTION(gelu, x * erfc(-x * M_SQRT1_2) / 2)
FUNCTION(gelu_by_tanh, x * (1 + tanh(M_2_SQRTPI * M_SQRT1_2 * (x + 0.044715 * x * x * x))) / 2)
FUNCTION(softplus, (x > 0 ? x : 0) + log1p(exp(-fabs(x))))
FUNCTION(softsign, x / (1 + fabs(x)))
FUNCTION(unit_range, x < 0 ? 0 : x > 1 ? 1 : x)
FUNCTION(hard_sigmoid, unit_range(c.alpha * x + c.beta, c))
FUNCTION(hard_swish, x * unit_range(x / 6 + 0.5, c))
FUNCTION(mish, x * tanh(softplus(x, c)))
FUNCTION(swish, x * sigmoid(c.alpha * x, c))
FUNCTION(error_function, erf(x))
FUNCTION(exponential, exp(x))
FUNCTION(logarithm, log(x))
FUNCTION(root, sqrt(x))
FUNCTION(reciprocal, 1 / x)
FUNCTION(negative, -x)
FUNCTION(absolute, fabs(x))
FUNCTION(rounded_down, floor(x))
FUNCTION(rounded_up, ceil(x))

/* A table's entry is the function at a multiple of its step, so only the input needs rounding. Each
 * sample has a gain of its own. */
static void round_for_table(struct nf_multiplier *multiplier, struct nf_tensor *tensor)
// clang-format on
{
    uint32_t axes = tensor->shape.axes;
    int64_t length = nf_dims_count(&tensor->shape, axes > 1, axes);

    for (float *row = tensor->data; row < (float *)tensor->data + tensor->count; row += length) {
        double step = nf_photonic_table_step(multiplier->photonic, row, length);

        for (int64_t i = 0; i < length; i++)
            row[i] = (float)(rint(row[i] / step) * step);
    }
    multiplier->work.lookups += (uint64_t)tensor->count;
}

static void apply_to_floats(const struct function *function, struct constants constants,
                            float *elements, int64_t count)
{
    if (function->of == relu) {
        for (int64_t i = 0; i < count; i++)
            elements[i] = elements[i] < 0 ? 0 : elements[i];
        return;
    }
    for (int64_t i = 0; i < count; i++)
        elements[i] = (float)function->of(elements[i], constants);
}

static bool apply(struct nf_pass *pass)
{
    struct function function = *(const struct function *)pass->layer->kind->detail;
    struct nf_tensor *out = pass->out[0];
    unsigned type = pass->in[0]->type;
    bool looked_up =
        pass->multiplier->photonic && function.role == ACTIVATION && nf_type_is_float(type);
    struct constants constants = {
        nf_pass_real(pass, "alpha", (float)function.usual.alpha),
        nf_pass_real(pass, "beta", nf_pass_real(pass, "gamma", (float)function.usual.beta)),
    };

    if (strcmp(nf_pass_text(pass, "approximate", "none"), "tanh") == 0)
        function.of = gelu_by_tanh;
    if (!nf_type_is_float(type) && !function.on_integers)
        return nf_refuse(pass, "it is not supported for %s", nf_element_name(type));
    const struct nf_tensor *in = pass->in[0];
    if (looked_up) {
        if (!nf_tensor_cast(pass->scratch, in, NETFOLD_FLOAT32, pass->error))
            return false;
        round_for_table(pass->multiplier, pass->scratch);
        in = pass->scratch;
    }
    if (!nf_tensor_cast(out, in, type, pass->error))
        return false;
    if (type == NETFOLD_FLOAT32)
        apply_to_floats(&function, constants, out->data, out->count);
    for (int64_t i = 0; type != NETFOLD_FLOAT32 && i < out->count; i++) {
        long double x = nf_tensor_get(out, i);

        nf_tensor_set(out, i,
                      nf_type_is_float(type) ? function.of((double)x, constants)
                                             : fabsl(x) * function.of(x < 0 ? -1 : 1, constants));
    }
    return true;
}

#define KIND(name, attributes, ...)                                       \
    {                                                                     \
        name, apply, 1, 1, attributes, .detail = &(const struct function) \
        {                                                                 \
            __VA_ARGS__                                                   \
        }                                                                 \
    }

const struct nf_layer_kind nf_activation_layers[] = {
    KIND("Relu", "", relu, ACTIVATION, true),
    KIND("LeakyRelu", "alpha:f", leaky_relu, ACTIVATION, .usual = {0.01}),
    KIND("ThresholdedRelu", "alpha:f", thresholded_relu, ACTIVATION, .usual = {1}),
    KIND("Sigmoid", "", sigmoid, ACTIVATION),
    KIND("Tanh", "", hyperbolic_tangent, ACTIVATION),
    KIND("Elu", "alpha:f", selu, ACTIVATION, .usual = {1, 1}),
    {"Selu", apply, 1, 1, "alpha:f gamma:f", .since = 6,
     .detail = &(const struct function){selu, ACTIVATION, .usual = {1.67326319, 1.05070102}}},
    KIND("Celu", "alpha:f", celu, ACTIVATION, .usual = {1}),
    KIND("Gelu", "approximate:s=none|tanh", gelu, ACTIVATION),
    KIND("Softplus", "", softplus, ACTIVATION),
    KIND("Softsign", "", softsign, ACTIVATION),
    KIND("HardSigmoid", "alpha:f beta:f", hard_sigmoid, ACTIVATION, .usual = {0.2, 0.5}),
    KIND("HardSwish", "", hard_swish, ACTIVATION),
    KIND("Mish", "", mish, ACTIVATION),
    KIND("Swish", "alpha:f", swish, ACTIVATION, .usual = {1}),
    KIND("Erf", "", error_function),
    KIND("Exp", "", exponential),
    KIND("Log", "", logarithm),
    KIND("Sqrt", "", root),
    KIND("Reciprocal", "", reciprocal),
    KIND("Neg", "", negative, ARITHMETIC, true),
    KIND("Abs", "", absolute, ARITHMETIC, true),
    KIND("Floor", "", rounded_down),
    KIND("Ceil", "", rounded_up),
    {0},
};
