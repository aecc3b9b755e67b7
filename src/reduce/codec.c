#include "reduce/codec.h"

#include "reduce/invariant.h"
#include "reduce/kernels.h"
#include "reduce/mean.h"
#include "reduce/quantized.h"

#include <string.h>

#define NOT_FINITE 255 /* The exponent field of float32's infinities and NaNs. */

/* ---- bf16 ---- */

static void encode_bf16(void *wire, const void *values, const struct nf_coding *coding)
{
    nf_kernels_fastest()->of[NETFOLD_BFLOAT16].narrow(wire, values, coding->count);
}

static void decode_bf16(void *values, const void *wire, const struct nf_coding *coding)
{
    nf_kernels_fastest()->of[NETFOLD_BFLOAT16].widen(values, wire, coding->count, 1);
}

static const struct nf_codec bf16 = {
    .size = 2,
    .type = NETFOLD_BFLOAT16,
    .op = NF_CALLERS_OP,
    .encode = encode_bf16,
    .decode = decode_bf16,
};

/* ---- fixed32 ---- */

static void measure_fixed32(void *scales, const void *values, size_t count)
{
    int32_t exponent = nf_kernels_fastest()->top_exponent(values, count);

    memcpy(scales, &exponent, sizeof exponent);
}

static uint32_t exponent_in(const void *scales)
{
    uint32_t exponent = 0;

    memcpy(&exponent, scales, sizeof exponent);
    return exponent;
}

static bool declines_fixed32(const void *scales)
{
    return exponent_in(scales) >= NOT_FINITE;
}

/* Returns the value that the integer 1 stands for. Every value is below 2^(exponent - 126), and
 * gets few enough bits that the ranks' sum stays below 2^31. */
static double unit_of(const struct nf_coding *coding)
{
    int bits = __builtin_clz(coding->ranks) - 1;
    uint64_t power = (uint64_t)(1023 + (int)exponent_in(coding->scales) - 126 - bits) << 52;
    double unit = 0;

    memcpy(&unit, &power, sizeof unit);
    return unit;
}

static void encode_fixed32(void *wire, const void *values, const struct nf_coding *coding)
{
    nf_kernels_fastest()->to_fixed(wire, values, coding->count, 1 / unit_of(coding));
}

static void decode_fixed32(void *values, const void *wire, const struct nf_coding *coding)
{
    double factor = unit_of(coding) / (coding->average ? coding->ranks : 1);

    nf_kernels_fastest()->from_fixed(values, wire, coding->count, factor);
}

static const struct nf_codec fixed32 = {
    .size = 4,
    .type = NETFOLD_INT32,
    .op = NETFOLD_SUM,
    .scale_type = NETFOLD_INT32,
    .measure = measure_fixed32,
    .declines = declines_fixed32,
    .encode = encode_fixed32,
    .decode = decode_fixed32,
};

const struct nf_codec *nf_codec_choose(struct nf_modes modes, unsigned type, unsigned op)
{
    if (nf_is_integer_average(type, op))
        return nf_mean_codec(type);
    if (!nf_type_is_float(type) || !nf_op_sums(op))
        return NULL;
    if (modes.reproducible == NF_REPRODUCIBLE_INVARIANT)
        return nf_invariant_codec(nf_type_part(type));
    if (nf_type_part(type) != NETFOLD_FLOAT32)
        return NULL;
    if (modes.wire == NF_WIRE_BF16)
        return &bf16;
    return modes.wire == NF_WIRE_FIXED32 ? &fixed32 : NULL;
}

bool nf_may_recode(struct nf_modes modes, unsigned type, unsigned op)
{
    return nf_codec_choose(modes, type, op) ||
           nf_quantized_choose(modes.wire, type, op, UINT64_MAX) != 0;
}
