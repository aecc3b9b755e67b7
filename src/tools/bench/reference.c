#include "tools/bench/reference.h"

#include "base/half.h"
#include "base/numbers.h"
#include "proto/wire.h"
#include "reduce/quantized.h"
#include "reduce/types.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The tolerance allows the worst case of this many roundings: a rank's, and three nodes'. */
#define ROUNDINGS 4

struct precision {
    double step;    /* The most that one rounding changes a value, over its magnitude. */
    double least;   /* Smaller magnitudes are rounded as coarsely as this one. */
    double most;    /* A sum may overflow beyond this. */
    uint64_t group; /* How many neighbours share the largest magnitude among them. */
};

static double load(netfold_type type, const void *vector, uint64_t index)
{
    switch (type) {
    case NETFOLD_FLOAT16:
        return nf_from_float16(((const uint16_t *)vector)[index]);
    case NETFOLD_BFLOAT16:
        return nf_from_bfloat16(((const uint16_t *)vector)[index]);
    case NETFOLD_FLOAT32:
        return ((const float *)vector)[index];
    default:
        return ((const double *)vector)[index];
    }
}

/* ---- Tolerances ---- */

/* The reference is rounded too, and may be folded in another order. */
static struct precision precision_of_type(netfold_type type, int ranks)
{
    double additions = ranks * (double)FLT_EPSILON;

    switch (type) {
    case NETFOLD_FLOAT16:
        return (struct precision){additions + 0x1p-10, 0x1p-14, 65504, 1};
    case NETFOLD_BFLOAT16:
        return (struct precision){additions + 0x1p-7, FLT_MIN, FLT_MAX, 1};
    case NETFOLD_FLOAT32:
        return (struct precision){additions, FLT_MIN, FLT_MAX, 1};
    default:
        return (struct precision){ranks * DBL_EPSILON, DBL_MIN, DBL_MAX, 1};
    }
}

/* These follow the bounds in docs/precision.md. */
static struct precision precision_of(const struct nf_reference *reference, int ranks)
{
    struct precision precision = precision_of_type(reference->type, ranks);
    bool is_float32 = reference->type == NETFOLD_FLOAT32;
    unsigned quantized =
        nf_quantized_choose(reference->wire, reference->type, reference->op, reference->count);

    if (quantized) {
        precision.step += 1.04 / nf_quantized_levels(quantized);
        precision.least = fmax(precision.least, 0x1p-112);
        precision.group = NF_GROUP;
    } else if (reference->wire == NF_WIRE_BF16 && is_float32) {
        precision.step += 0x1p-8;
    } else if (reference->wire == NF_WIRE_FIXED32 && is_float32) {
        precision.step += 0x1p-30 * ranks * ranks;
        precision.group = NF_BLOCK_MAX / sizeof(float);
    }
    return precision;
}

/* The blocks of fixed32 may start anywhere, so this looks a whole group to either side. */
static double magnitude_near(const struct nf_reference *reference, const void *input,
                             uint64_t first, uint64_t group)
{
    uint64_t reach = group - 1;
    uint64_t end = nf_min(first + group + reach, reference->count);
    double largest = 0;

    for (uint64_t i = first - nf_min(first, reach); i < end; i++) {
        double magnitude = fabs(load(reference->type, input, i));

        largest = isnan(magnitude) ? INFINITY : fmax(largest, magnitude);
    }
    return largest;
}

/* A tolerance is NaN where some rank's element is not finite, and infinite where the sum may
 * overflow. */
static netfold_status find_tolerances(struct nf_reference *reference, netfold_comm *comm,
                                      const void *input)
{
    int ranks = netfold_comm_size(comm);
    struct precision precision = precision_of(reference, ranks);
    double *sums = reference->tolerances;
    double factor = ROUNDINGS * precision.step / (reference->op == NETFOLD_AVG ? ranks : 1);
    double magnitude = 0;

    for (uint64_t i = 0; i < reference->count; i++) {
        if (i % precision.group == 0)
            magnitude = magnitude_near(reference, input, i, precision.group) + precision.least;
        sums[i] = isfinite(load(reference->type, input, i)) ? magnitude : NAN;
    }
    netfold_status status =
        netfold_allreduce(comm, sums, sums, reference->count, NETFOLD_FLOAT64, NETFOLD_SUM);
    for (uint64_t i = 0; i < reference->count; i++)
        sums[i] = sums[i] >= precision.most / 2 ? INFINITY : factor * sums[i];
    return status;
}

/* ---- Making the reference ---- */

static int exchange(void *context, const void *mine, void *all, size_t size)
{
    return netfold_allgather(context, mine, all, size) != NETFOLD_OK;
}

static netfold_status join_plainly(const struct nf_tool *tool, netfold_comm **comm)
{
    netfold_options options = NETFOLD_OPTIONS_INIT;

    options.aggregators = "";
    options.controller = "";
    options.require = NETFOLD_OFF;
    options.reproducible = nf_reproducible_name(NF_REPRODUCIBLE_DEFAULT);
    options.wire = nf_wire_name(NF_WIRE_NATIVE);
    options.compress = nf_compress_name(NF_COMPRESS_OFF);
    return netfold_comm_create_from(&options, tool->rank, tool->size, exchange, tool->comm, comm);
}

bool nf_reference_make(struct nf_reference *reference, struct nf_tool *tool, const void *input)
{
    bool is_float = nf_type_is_float(reference->type);
    netfold_comm *comm = NULL;

    reference->result = calloc(reference->count + 1, nf_type_size(reference->type));
    reference->tolerances = is_float ? calloc(reference->count + 1, sizeof(double)) : NULL;
    if (!reference->result || (is_float && !reference->tolerances))
        return nf_tool_fail(tool, "there is no memory to check a vector of --maxbytes");
    bool ok =
        nf_tool_check(tool, join_plainly(tool, &comm)) &&
        nf_tool_check(tool, netfold_allreduce(comm, input, reference->result, reference->count,
                                              reference->type, reference->op)) &&
        (!is_float || nf_tool_check(tool, find_tolerances(reference, comm, input)));
    netfold_comm_destroy(comm);
    return ok;
}

void nf_reference_free(struct nf_reference *reference)
{
    free(reference->result);
    free(reference->tolerances);
}

/* ---- Comparing ---- */

static uint64_t count_different(const char *first, const char *second, uint64_t count, size_t size)
{
    uint64_t different = 0;

    for (uint64_t i = 0; i < count; i++)
        different += memcmp(first + i * size, second + i * size, size) != 0;
    return different;
}

/* An infinity or a NaN in an input must show in the result, since loss scaling needs that. */
static bool is_tolerable(double actual, double expected, double tolerance)
{
    if (isnan(tolerance))
        return !isfinite(actual);
    return isinf(tolerance) || fabs(actual - expected) <= tolerance;
}

struct nf_deviation nf_reference_compare(const struct nf_reference *reference, const void *result,
                                         uint64_t count)
{
    struct nf_deviation deviation = {0};
    long double error = 0;
    long double norm = 0;

    if (!reference->tolerances)
        return (struct nf_deviation){
            count_different(result, reference->result, count, nf_type_size(reference->type)), 0};
    for (uint64_t i = 0; i < count; i++) {
        double actual = load(reference->type, result, i);
        double expected = load(reference->type, reference->result, i);
        long double difference = (long double)actual - expected;

        deviation.wrong += !is_tolerable(actual, expected, reference->tolerances[i]);
        if (!isfinite(difference))
            continue;
        error += difference * difference;
        norm += (long double)expected * expected;
    }
    deviation.relative_error = norm > 0 ? (double)fminl(sqrtl(error / norm), DBL_MAX) : 0;
    return deviation;
}
