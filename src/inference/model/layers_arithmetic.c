/* Element-wise operators of several tensors, which broadcast. */
#include "inference/model/layer.h"
#include "inference/model/walk.h"

#include <float.h>
#include <tgmath.h>

struct operation {
    void (*on_floats)(float *out, const float *a, const float *b, const struct nf_walk *walk);
    long double (*on_any)(long double a, long double b);
    /* Set where integer results wrap around, and otherwise NULL. */
    uint64_t (*on_integers)(uint64_t a, uint64_t b);
};

/* The compiler vectorises the loop for the common strides. */
#define FUNCTIONS(name, expression)                                                         \
    static void name##_floats(float *restrict out, const float *first, const float *second, \
                              const struct nf_walk *walk)                                   \
    {                                                                                       \
        for (int64_t i = 0, run = walk->run, left = walk->steps[1], right = walk->steps[2]; \
             i < run; i++) {                                                                \
            float a = first[i * left];                                                      \
            float b = second[i * right];                                                    \
                                                                                            \
            out[i] = (expression);                                                          \
        }                                                                                   \
    }                                                                                       \
    static long double name##_any(long double a, long double b)                             \
    {                                                                                       \
        return (expression);                                                                \
    }

#define OPERATION(name, expression) \
    FUNCTIONS(name, expression)     \
    static const struct operation name = {name##_floats, name##_any};

#define WRAPPING(name, expression)                          \
    FUNCTIONS(name, expression)                             \
    static uint64_t name##_integers(uint64_t a, uint64_t b) \
    {                                                       \
        return (expression);                                \
    }                                                       \
    static const struct operation name = {name##_floats, name##_any, name##_integers};

// clang-format off
WRAPPING(sum, a + b)
WRAPPING(difference, a - b)
WRAPPING(product, a * b)
OPERATION(quotient, a / b)
OPERATION(power, pow(a, b))
OPERATION(least, a < b || isnan(a) ? a : b)
OPERATION(greatest, a > b || isnan(a) ? a : b)
OPERATION(sloped, a < 0 ? a * b : a)
OPERATION(equal, a == b)
OPERATION(greater, a > b)
OPERATION(less, a < b)
OPERATION(at_least, a >= b)
OPERATION(at_most, a <= b)

static long double combine_one(const struct operation *operation, const struct nf_tensor *a,
                               int64_t i, const struct nf_tensor *b, int64_t j)
// clang-format on
{
    if (operation->on_integers && !nf_type_is_float(a->type))
        return (long double)operation->on_integers((uint64_t)nf_tensor_integer(a, i),
                                                   (uint64_t)nf_tensor_integer(b, j));
    return operation->on_any(nf_tensor_get(a, i), nf_tensor_get(b, j));
}

static bool combine(struct nf_pass *pass, const struct operation *operation, struct nf_tensor *out,
                    unsigned type, const struct nf_tensor *a, const struct nf_tensor *b)
{
    struct nf_walk walk = {a->shape};

    if (!nf_broadcast(&walk.shape, &b->shape, pass->error) ||
        !nf_tensor_make(out, type, walk.shape, pass->error))
        return false;
    nf_walk_bind(&walk, 0, &out->shape);
    nf_walk_bind(&walk, 1, &a->shape);
    nf_walk_bind(&walk, 2, &b->shape);
    bool floats = type == NETFOLD_FLOAT32 && a->type == type && b->type == type;
    for (nf_walk_start(&walk); walk.runs_left > 0; nf_walk_next(&walk)) {
        if (floats)
            operation->on_floats(nf_tensor_at(out, walk.at[0]), nf_tensor_at(a, walk.at[1]),
                                 nf_tensor_at(b, walk.at[2]), &walk);
        for (int64_t i = 0; !floats && i < walk.run; i++)
            nf_tensor_set(out, walk.at[0] + i,
                          combine_one(operation, a, walk.at[1] + i * walk.steps[1], b,
                                      walk.at[2] + i * walk.steps[2]));
    }
    return true;
}

/* Combines the first output with one more tensor. */
static bool extend(struct nf_pass *pass, const struct operation *operation,
                   const struct nf_tensor *more)
{
    struct nf_tensor so_far = *pass->out[0];

    *pass->out[0] = pass->scratch[0];
    pass->scratch[0] = so_far;
    return combine(pass, operation, pass->out[0], so_far.type, &so_far, more);
}

static bool fold(struct nf_pass *pass)
{
    const struct operation *operation = pass->layer->kind->detail;
    const struct nf_tensor *first = pass->in[0];
    bool ok = pass->in[1] ? combine(pass, operation, pass->out[0], first->type, first, pass->in[1])
                          : nf_tensor_cast(pass->out[0], first, first->type, pass->error);

    for (uint32_t i = 2; ok && i < pass->layer->input_count; i++)
        ok = extend(pass, operation, pass->in[i]);
    return ok;
}

static bool divide(struct nf_pass *pass)
{
    for (int64_t i = 0; !nf_type_is_float(pass->in[1]->type) && i < pass->in[1]->count; i++) {
        if (nf_tensor_get(pass->in[1], i) == 0)
            return nf_refuse(pass, "it divides an integer by 0");
    }
    return fold(pass);
}

static bool average(struct nf_pass *pass)
{
    float count = (float)pass->layer->input_count;

    return fold(pass) && extend(pass, &quotient, &(struct nf_tensor){&count, 0, NETFOLD_FLOAT32});
}

/* The largest finite number. An integer takes infinity for that. */
static long double limit_of(unsigned type)
{
    switch (type) {
    case NETFOLD_FLOAT16:
        return 0x1.ffcp15;
    case NETFOLD_BFLOAT16:
        return 0x1.fep127;
    case NETFOLD_FLOAT32:
        return FLT_MAX;
    default:
        return type == NETFOLD_FLOAT64 ? DBL_MAX : INFINITY;
    }
}

/* A missing bound defaults to the type's own limit, so an infinity is always clipped. */
static bool clip(struct nf_pass *pass)
{
    const struct nf_tensor *low = nf_pass_operand(pass, "min", 1);
    const struct nf_tensor *high = nf_pass_operand(pass, "max", 2);
    unsigned type = pass->in[0]->type;
    uint64_t space[2] = {0};
    struct nf_tensor bounds[2] = {{space, 0, type}, {space + 1, 0, type}};

    if ((low && low->count != 1) || (high && high->count != 1))
        return nf_refuse(pass, "a bound must be one number");
    nf_tensor_set(&bounds[0], 0, low ? nf_tensor_get(low, 0) : -limit_of(type));
    nf_tensor_set(&bounds[1], 0, high ? nf_tensor_get(high, 0) : limit_of(type));
    return combine(pass, &greatest, pass->out[0], type, pass->in[0], &bounds[0]) &&
           extend(pass, &least, &bounds[1]);
}

static bool compare(struct nf_pass *pass)
{
    return combine(pass, pass->layer->kind->detail, pass->out[0], NETFOLD_BOOL, pass->in[0],
                   pass->in[1]);
}

static bool choose(struct nf_pass *pass)
{
    const struct nf_tensor *const *in = pass->in;
    struct nf_walk walk = {in[0]->shape};

    if (in[1]->type != in[2]->type)
        return nf_refuse(pass, "its two choices differ in type");
    if (!nf_broadcast(&walk.shape, &in[1]->shape, pass->error) ||
        !nf_broadcast(&walk.shape, &in[2]->shape, pass->error) ||
        !nf_tensor_make(pass->out[0], in[1]->type, walk.shape, pass->error))
        return false;
    for (unsigned i = 0; i < 3; i++)
        nf_walk_bind(&walk, i, &in[i]->shape);
    int64_t done = 0;
    for (nf_walk_start(&walk); walk.runs_left > 0; nf_walk_next(&walk)) {
        for (int64_t i = 0; i < walk.run; i++) {
            unsigned chosen = nf_tensor_get(in[0], walk.at[0] + i * walk.steps[0]) != 0 ? 1 : 2;

            nf_tensor_set(pass->out[0], done++,
                          nf_tensor_get(in[chosen], walk.at[chosen] + i * walk.steps[chosen]));
        }
    }
    return true;
}

const struct nf_layer_kind nf_arithmetic_layers[] = {
    {"Add", fold, 2, 2, "", NF_SAME_TYPES, .detail = &sum},
    {"Sub", fold, 2, 2, "", NF_SAME_TYPES, .detail = &difference},
    {"Mul", fold, 2, 2, "", NF_SAME_TYPES, .detail = &product},
    {"Div", divide, 2, 2, "", NF_SAME_TYPES, .detail = &quotient},
    {"Pow", fold, 2, 2, "", .detail = &power},
    {"PRelu", fold, 2, 2, "", NF_SAME_TYPES, .since = 7, .detail = &sloped},
    {"Min", fold, 1, NF_PORTS_MAX, "", NF_SAME_TYPES, .detail = &least},
    {"Max", fold, 1, NF_PORTS_MAX, "", NF_SAME_TYPES, .detail = &greatest},
    {"Sum", fold, 1, NF_PORTS_MAX, "", NF_SAME_TYPES, .detail = &sum},
    {"Mean", average, 1, NF_PORTS_MAX, "", NF_SAME_TYPES, .detail = &sum},
    {"Clip", clip, 1, 3, "min:f@1 max:f@2", NF_SAME_TYPES},
    {"Equal", compare, 2, 2, "", NF_SAME_TYPES, .detail = &equal},
    {"Greater", compare, 2, 2, "", NF_SAME_TYPES, .detail = &greater},
    {"Less", compare, 2, 2, "", NF_SAME_TYPES, .detail = &less},
    {"GreaterOrEqual", compare, 2, 2, "", NF_SAME_TYPES, .detail = &at_least},
    {"LessOrEqual", compare, 2, 2, "", NF_SAME_TYPES, .detail = &at_most},
    {"Where", choose, 3, 3, ""},
    {0},
};
