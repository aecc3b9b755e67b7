#include "tools/apps/elements.h"

#include "reduce/kernels.h"

#include <math.h>

/* ---- 8-bit floats, as the Open Compute Project defines them ---- */

const struct nf_dtype nf_float8_e4m3 = {"float8_e4m3fn", 0, 1, NETFOLD_UINT8};
const struct nf_dtype nf_float8_e5m2 = {"float8_e5m2", 0, 1, NETFOLD_UINT8};

#define FLOAT8_SIGN 0x80
#define FLOAT8_NAN 0x7f
#define E5M2_INFINITY 0x7c

struct float8 {
    int fraction_bits;
    int least_exponent;
    int beyond; /* The first code that is not finite. */
};

static struct float8 float8_of(const struct nf_dtype *dtype)
{
    return dtype == &nf_float8_e4m3 ? (struct float8){3, -6, FLOAT8_NAN}
                                    : (struct float8){2, -14, E5M2_INFINITY};
}

static float from_float8(struct float8 format, uint8_t byte)
{
    int code = byte & ~FLOAT8_SIGN;
    int binade = code >> format.fraction_bits ? (code >> format.fraction_bits) - 1 : 0;
    float value = ldexpf((float)(code - (binade << format.fraction_bits)),
                         format.least_exponent + binade - format.fraction_bits);

    if (code >= format.beyond)
        value = code == E5M2_INFINITY ? INFINITY : NAN;
    return byte & FLOAT8_SIGN ? -value : value;
}

static uint8_t to_float8(struct float8 format, float value)
{
    int code = isnan(value) ? FLOAT8_NAN : format.beyond;

    if (isfinite(value)) {
        int exponent = ilogbf(fmaxf(fabsf(value), ldexpf(1, format.least_exponent)));

        code = ((exponent - format.least_exponent) << format.fraction_bits) +
               (int)rintf(ldexpf(fabsf(value), format.fraction_bits - exponent));
        code = code < format.beyond ? code : format.beyond;
    }
    return (uint8_t)(signbit(value) ? code | FLOAT8_SIGN : code);
}

/* ---- Integers, which pass through 64 bits in two's complement ---- */

#define CONVERT_ALL(from, input, to, output)                  \
    for (size_t i = 0; i < count; i++)                        \
        ((to *)(output))[i] = (to)((const from *)(input))[i]; \
    return

static void load_integers(const struct nf_dtype *dtype, const void *elements, size_t count,
                          uint64_t *values)
{
    switch (dtype->type) {
    case NETFOLD_INT8:
        CONVERT_ALL(int8_t, elements, uint64_t, values);
    case NETFOLD_UINT8:
        CONVERT_ALL(uint8_t, elements, uint64_t, values);
    case NETFOLD_INT16:
        CONVERT_ALL(int16_t, elements, uint64_t, values);
    case NETFOLD_UINT16:
        CONVERT_ALL(uint16_t, elements, uint64_t, values);
    case NETFOLD_INT32:
        CONVERT_ALL(int32_t, elements, uint64_t, values);
    case NETFOLD_UINT32:
        CONVERT_ALL(uint32_t, elements, uint64_t, values);
    default:
        CONVERT_ALL(uint64_t, elements, uint64_t, values);
    }
}

static void store_integers(const uint64_t *values, size_t count, const struct nf_dtype *dtype,
                           void *elements)
{
    switch (dtype->size) {
    case 1:
        CONVERT_ALL(uint64_t, values, uint8_t, elements);
    case 2:
        CONVERT_ALL(uint64_t, values, uint16_t, elements);
    case 4:
        CONVERT_ALL(uint64_t, values, uint32_t, elements);
    default:
        CONVERT_ALL(uint64_t, values, uint64_t, elements);
    }
}

static bool is_negative(const struct nf_dtype *dtype, uint64_t value)
{
    return dtype->kind == 'i' && (int64_t)value < 0;
}

uint64_t nf_dtype_greatest(const struct nf_dtype *dtype)
{
    return UINT64_MAX >> (64 - 8 * dtype->size + (dtype->kind == 'i'));
}

uint64_t nf_elements_magnitude(const struct nf_dtype *dtype, const void *elements, size_t count)
{
    uint64_t values[NF_BATCH];
    uint64_t most = 0;

    load_integers(dtype, elements, count, values);
    for (size_t i = 0; i < count; i++)
        most = nf_max(most, is_negative(dtype, values[i]) ? -values[i] : values[i]);
    return most;
}

static void widen_integers(const struct nf_dtype *from, const void *elements, size_t count,
                           double factor, const struct nf_dtype *to, void *wide)
{
    uint64_t values[NF_BATCH];

    load_integers(from, elements, count, values);
    if (nf_dtype_is_integer(to)) {
        store_integers(values, count, to, wide);
        return;
    }
    for (size_t i = 0; i < count; i++)
        ((double *)wide)[i] =
            factor * (from->kind == 'i' ? (double)(int64_t)values[i] : (double)values[i]);
}

/* A mean lies within its type's range, but as a float64 it may be just beyond a 64-bit one. */
static uint64_t round_mean(const struct nf_dtype *dtype, double mean)
{
    if (mean >= (double)nf_dtype_greatest(dtype))
        return nf_dtype_greatest(dtype);
    return mean < 0 ? (uint64_t)(int64_t)rint(fmax(mean, -0x1p63)) : (uint64_t)rint(mean);
}

static bool restore_integers(const struct nf_dtype *from, const void *wide, size_t count,
                             const struct nf_dtype *to, void *elements)
{
    uint64_t values[NF_BATCH];
    uint64_t most = 0;

    if (nf_dtype_is_integer(from)) {
        load_integers(from, wide, count, values);
    } else {
        for (size_t i = 0; i < count; i++)
            values[i] = round_mean(to, ((const double *)wide)[i]);
    }
    for (size_t i = 0; i < count; i++)
        most = nf_max(most, is_negative(to, values[i]) ? ~values[i] : values[i]);
    store_integers(values, count, to, elements);
    return most <= nf_dtype_greatest(to);
}

/* ---- Any type ---- */

void nf_elements_widen(const struct nf_dtype *from, const void *elements, size_t count,
                       double factor, const struct nf_dtype *to, void *wide)
{
    size_t parts = from->kind == 'c' ? 2 * count : count;

    if (nf_dtype_is_integer(from)) {
        widen_integers(from, elements, count, factor, to, wide);
    } else if (nf_dtype_is_float8(from)) {
        for (size_t i = 0; i < count; i++)
            ((float *)wide)[i] =
                (float)factor * from_float8(float8_of(from), ((const uint8_t *)elements)[i]);
    } else if (nf_type_is_half(from->type)) {
        nf_kernels_fastest()->of[from->type].widen(wide, elements, count, (float)factor);
    } else if (nf_type_part(from->type) == NETFOLD_FLOAT32) {
        for (size_t i = 0; i < parts; i++)
            ((float *)wide)[i] = (float)(factor * (double)((const float *)elements)[i]);
    } else {
        for (size_t i = 0; i < parts; i++)
            ((double *)wide)[i] = factor * ((const double *)elements)[i];
    }
}

bool nf_elements_restore(const struct nf_dtype *from, const void *wide, size_t count,
                         const struct nf_dtype *to, void *elements)
{
    if (nf_dtype_is_integer(to))
        return restore_integers(from, wide, count, to, elements);
    if (nf_dtype_is_float8(to)) {
        for (size_t i = 0; i < count; i++)
            ((uint8_t *)elements)[i] = to_float8(float8_of(to), ((const float *)wide)[i]);
    } else {
        nf_kernels_fastest()->of[to->type].narrow(elements, wide, count);
    }
    return true;
}
