/* log(exp(a) + exp(b)), without overflow: the normaliser of a softmax whose classes are spread over
 * the ranks. A rank with nothing to add passes -inf.
 *
 *     cc -shared -fPIC -O2 logsumexp.c -o logsumexp.so -lm */
#include <math.h>
#include <netfold/plugin.h>

static double combine(double a, double b)
{
    if (a == b) /* two equal infinities would give a NaN below */
        return a + log(2);
    return a > b ? a + log1p(exp(b - a)) : b + log1p(exp(a - b));
}

static void fold_float32(void *left, const void *right, size_t count)
{
    for (size_t i = 0; i < count; i++)
        ((float *)left)[i] = (float)combine(((float *)left)[i], ((const float *)right)[i]);
}

static void fold_float64(void *left, const void *right, size_t count)
{
    for (size_t i = 0; i < count; i++)
        ((double *)left)[i] = combine(((double *)left)[i], ((const double *)right)[i]);
}

static const netfold_operator operators[] = {
    {"logsumexp", NETFOLD_FLOAT32, sizeof(float), .commutative = 1, .fold = fold_float32},
    {"logsumexp", NETFOLD_FLOAT64, sizeof(double), .commutative = 1, .fold = fold_float64},
};

NETFOLD_PLUGIN(1, operators);
