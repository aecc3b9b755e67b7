/* Plain loops that the compiler vectorises. The build compiles this file once for each
 * instruction set, with NF_KERNELS naming the result. */
#include "reduce/kernels.h"
#include "base/half.h"
#include "reduce/anywhere.h"

#include <string.h>

#if defined(__AVX512F__)
#define SET_NAME "avx512"
#elif defined(__AVX2__)
#define SET_NAME "avx2"
#elif defined(__aarch64__)
#define SET_NAME "neon"
#else
#define SET_NAME "portable"
#endif

/* Defines a fold in which `expression` combines `a`, from `left`, and `b`, from `right`. */
#define FOLD_FROM(name, type, left, right, expression)                               \
    static void name(void *restrict total, const void *restrict input, size_t count) \
    {                                                                                \
        for (size_t i = 0; i < count; i++) {                                         \
            type a = ((const type *)(left))[i];                                      \
            type b = ((const type *)(right))[i];                                     \
            ((type *)total)[i] = (type)(expression);                                 \
        }                                                                            \
    }

#define FOLD(name, type, expression) FOLD_FROM(name, type, total, input, expression)
#define FOLD_BOTH_WAYS(name, type, expression) \
    FOLD(name, type, expression)               \
    FOLD_FROM(left_##name, type, input, total, expression)

/* The kernels of one integer width. All but min, max and division work on unsigned values, which
 * wrap and give signed types the same bits. `1U *` keeps 16-bit products out of signed int. */
#define INTEGER_KERNELS(s, u)                           \
    FOLD(sum_##u, u, a + b)                             \
    FOLD(prod_##u, u, 1U * a * b)                       \
    FOLD(min_##s, s, b < a ? b : a)                     \
    FOLD(min_##u, u, b < a ? b : a)                     \
    FOLD(max_##s, s, b > a ? b : a)                     \
    FOLD(max_##u, u, b > a ? b : a)                     \
    FOLD(band_##u, u, (a & b))                          \
    FOLD(bor_##u, u, a | b)                             \
    FOLD(bxor_##u, u, a ^ b)                            \
    FOLD(land_##u, u, (a != 0) & (b != 0))              \
    FOLD(lxor_##u, u, (a != 0) ^ (b != 0))              \
    static void to_truth_##u(void *total, size_t count) \
    {                                                   \
        for (size_t i = 0; i < count; i++)              \
            ((u *)total)[i] = ((u *)total)[i] != 0;     \
    }

/* Of two NaNs, a processor returns the one that the compiler happens to put first. So a sum or a
 * product never sees two. In min and max, a NaN in `a` stays because no comparison with it holds.
 */
#define FLOAT_KERNELS(f)                                     \
    FOLD_BOTH_WAYS(sum_##f, f, a + (a != a ? 0 : b))         \
    FOLD_BOTH_WAYS(prod_##f, f, (a * (a != a ? 0 : b)))      \
    FOLD_BOTH_WAYS(min_##f, f, ((b < a) | (b != b)) ? b : a) \
    FOLD_BOTH_WAYS(max_##f, f, ((b > a) | (b != b)) ? b : a)

#define DIVIDE(type)                                                       \
    static void divide_##type(void *total, size_t count, unsigned divisor) \
    {                                                                      \
        for (size_t i = 0; i < count; i++)                                 \
            ((type *)total)[i] /= (type)divisor;                           \
    }

/* Defines a fold that keeps the pair whose value is `ahead`. For integers, v != v never holds. */
#define LOCATE(name, pair, ahead)                                                    \
    static void name(void *restrict total, const void *restrict input, size_t count) \
    {                                                                                \
        for (size_t i = 0; i < count; i++) {                                         \
            pair a = ((pair *)total)[i];                                             \
            pair b = ((const pair *)input)[i];                                       \
            int nans = (b.value != b.value) - (a.value != a.value);                  \
            int lead = nans + (b.value ahead a.value) - (a.value ahead b.value);     \
                                                                                     \
            if (lead > 0 || (lead == 0 && b.index < a.index))                        \
                memcpy((pair *)total + i, (const pair *)input + i, sizeof b);        \
        }                                                                            \
    }

#define LOCATED_KERNELS(pair, value_type, index_type) \
    typedef struct {                                  \
        value_type value;                             \
        index_type index;                             \
    } __attribute__((may_alias)) pair##_aligned;      \
    typedef pair##_aligned ANYWHERE pair;             \
    LOCATE(minloc_##pair, pair, <)                    \
    LOCATE(maxloc_##pair, pair, >)

LOCATED_KERNELS(f32_i32, float, int32_t)
LOCATED_KERNELS(f64_i32, double, int32_t)
LOCATED_KERNELS(i32_i32, int32_t, int32_t)
LOCATED_KERNELS(i64_i32, int64_t, int32_t)
LOCATED_KERNELS(f64_i64, double, int64_t)
LOCATED_KERNELS(i64_i64, int64_t, int64_t)
INTEGER_KERNELS(i8, u8)
INTEGER_KERNELS(i16, u16)
INTEGER_KERNELS(i32, u32)
INTEGER_KERNELS(i64, u64)
FLOAT_KERNELS(f32)
FLOAT_KERNELS(f64)
DIVIDE(f32)
DIVIDE(f64)

/* Compilers do not vectorise float16 conversions, so these two name the instructions. */
#if defined(__F16C__)
#include <immintrin.h>
#define HALVES 8

static void widen_halves(f32 *wide, const u16 *narrow, float factor)
{
    __m256 values = _mm256_cvtph_ps(_mm_loadu_si128((const void *)narrow));

    _mm256_storeu_ps((void *)wide, _mm256_mul_ps(values, _mm256_set1_ps(factor)));
}

static void narrow_halves(u16 *narrow, const f32 *wide)
{
    _mm_storeu_si128((void *)narrow, _mm256_cvtps_ph(_mm256_loadu_ps((const void *)wide),
                                                     _MM_FROUND_TO_NEAREST_INT));
}
#elif defined(__aarch64__)
#include <arm_neon.h>
#define HALVES 4

static void widen_halves(f32 *wide, const u16 *narrow, float factor)
{
    float32x4_t values = vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8((const uint8_t *)narrow)));

    vst1q_f32((void *)wide, vmulq_n_f32(values, factor));
}

static void narrow_halves(u16 *narrow, const f32 *wide)
{
    vst1_u8((uint8_t *)narrow, vreinterpret_u8_f16(vcvt_f16_f32(vld1q_f32((const void *)wide))));
}
#else
#define HALVES 1

static void widen_halves(f32 *wide, const u16 *narrow, float factor)
{
    *wide = nf_from_float16(*narrow) * factor;
}

static void narrow_halves(u16 *narrow, const f32 *wide)
{
    *narrow = nf_to_float16(*wide);
}
#endif

static void widen_f16(void *restrict floats, const void *restrict narrow, size_t count,
                      float factor)
{
    f32 *wide = floats;
    const u16 *halves = narrow;
    size_t i = 0;

    for (; i + HALVES <= count; i += HALVES)
        widen_halves(wide + i, halves + i, factor);
    for (; i < count; i++)
        wide[i] = nf_from_float16(halves[i]) * factor;
}

static void narrow_f16(void *restrict narrow, const void *restrict floats, size_t count)
{
    const f32 *wide = floats;
    u16 *halves = narrow;
    size_t i = 0;

    for (; i + HALVES <= count; i += HALVES)
        narrow_halves(halves + i, wide + i);
    for (; i < count; i++)
        halves[i] = nf_to_float16(wide[i]);
}

static void widen_bf16(void *restrict wide, const void *restrict narrow, size_t count, float factor)
{
    for (size_t i = 0; i < count; i++)
        ((f32 *)wide)[i] = nf_from_bfloat16(((const u16 *)narrow)[i]) * factor;
}

static void narrow_bf16(void *restrict narrow, const void *restrict wide, size_t count)
{
    for (size_t i = 0; i < count; i++)
        ((u16 *)narrow)[i] = nf_to_bfloat16(((const f32 *)wide)[i]);
}

static void long_sum(void *restrict total, const void *restrict input, size_t count)
{
    uint64_t carry = 0;
    size_t i = 0;

    for (; i < count / 8; i++) {
        uint64_t sum = 0;
        bool over = __builtin_add_overflow(((u64 *)total)[i], ((const u64 *)input)[i], &sum);

        over |= __builtin_add_overflow(sum, carry, &sum);
        ((u64 *)total)[i] = sum;
        carry = over;
    }
    for (i *= 8; i < count; i++, carry >>= 8) {
        carry += (uint64_t)((u8 *)total)[i] + ((const u8 *)input)[i];
        ((u8 *)total)[i] = (uint8_t)carry;
    }
}

static int32_t top_exponent(const void *floats, size_t count)
{
    int32_t top = 0;

    for (size_t i = 0; i < count; i++) {
        int32_t magnitude = ((const i32 *)floats)[i] & INT32_MAX;

        top = magnitude > top ? magnitude : top;
    }
    return top >> 23;
}

/* Adding 1.5 * 2^52 rounds to a whole number, and leaves it in the low bits. */
static void to_fixed(void *restrict fixed, const void *restrict floats, size_t count, double factor)
{
    for (size_t i = 0; i < count; i++) {
        double shifted = ((const f32 *)floats)[i] * factor + 0x1.8p52;
        uint64_t bits = 0;

        memcpy(&bits, &shifted, sizeof bits);
        ((u32 *)fixed)[i] = (uint32_t)bits;
    }
}

static void from_fixed(void *restrict floats, const void *restrict fixed, size_t count,
                       double factor)
{
    for (size_t i = 0; i < count; i++)
        ((f32 *)floats)[i] = (float)(((const i32 *)fixed)[i] * factor);
}

/* The folds are in the order of netfold_op. A float average is a sum until the root divides it, and
 * a logical or is a bitwise one until the root makes it 0 or 1. */
#define INTEGER_ROW(t, u)                                             \
    .fold = {sum_##u, prod_##u, NULL,     min_##t, max_##t, band_##u, \
             bor_##u, bxor_##u, land_##u, bor_##u, lxor_##u},         \
    .to_truth = to_truth_##u
#define FLOAT_ROW(f)                                                                             \
    .fold = {sum_##f, prod_##f, sum_##f, min_##f, max_##f},                                      \
    .fold_on_the_left = {left_sum_##f, left_prod_##f, left_sum_##f, left_min_##f, left_max_##f}, \
    .divide = divide_##f
#define LOCATED_ROW(pair) .fold = {[NETFOLD_MINLOC] = minloc_##pair, maxloc_##pair}

extern const struct nf_group_kernels NF_GROUP_KERNELS;

const struct nf_kernels NF_KERNELS = {
    .name = SET_NAME,
    .of[NETFOLD_INT8] = {INTEGER_ROW(i8, u8)},
    .of[NETFOLD_UINT8] = {INTEGER_ROW(u8, u8)},
    .of[NETFOLD_INT16] = {INTEGER_ROW(i16, u16)},
    .of[NETFOLD_UINT16] = {INTEGER_ROW(u16, u16)},
    .of[NETFOLD_INT32] = {INTEGER_ROW(i32, u32)},
    .of[NETFOLD_UINT32] = {INTEGER_ROW(u32, u32)},
    .of[NETFOLD_INT64] = {INTEGER_ROW(i64, u64)},
    .of[NETFOLD_UINT64] = {INTEGER_ROW(u64, u64)},
    .of[NETFOLD_FLOAT16] = {FLOAT_ROW(f32), .widen = widen_f16, .narrow = narrow_f16},
    .of[NETFOLD_BFLOAT16] = {FLOAT_ROW(f32), .widen = widen_bf16, .narrow = narrow_bf16},
    .of[NETFOLD_FLOAT32] = {FLOAT_ROW(f32)},
    .of[NETFOLD_FLOAT64] = {FLOAT_ROW(f64)},
    .of[NETFOLD_FLOAT32_INT32] = {LOCATED_ROW(f32_i32)},
    .of[NETFOLD_FLOAT64_INT32] = {LOCATED_ROW(f64_i32)},
    .of[NETFOLD_INT32_INT32] = {LOCATED_ROW(i32_i32)},
    .of[NETFOLD_INT64_INT32] = {LOCATED_ROW(i64_i32)},
    .of[NETFOLD_FLOAT64_INT64] = {LOCATED_ROW(f64_i64)},
    .of[NETFOLD_INT64_INT64] = {LOCATED_ROW(i64_i64)},
    .long_sum = long_sum,
    .top_exponent = top_exponent,
    .to_fixed = to_fixed,
    .from_fixed = from_fixed,
    .groups = &NF_GROUP_KERNELS,
};
