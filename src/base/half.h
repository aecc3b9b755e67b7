/* Converts single float16 and bfloat16 values. Narrowing rounds to nearest even. */
#ifndef NF_BASE_HALF_H
#define NF_BASE_HALF_H

#include <stdint.h>

union nf_float_bits {
    float value;
    uint32_t bits;
};

#define NF_FLOAT_INFINITY 0x7f800000U

static inline float nf_from_bfloat16(uint16_t half)
{
    return (union nf_float_bits){.bits = (uint32_t)half << 16}.value;
}

static inline uint16_t nf_to_bfloat16(float value)
{
    uint32_t bits = (union nf_float_bits){.value = value}.bits;
    uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1);
    uint32_t quiet_nan = bits | 0x400000;

    return (uint16_t)((value != value ? quiet_nan : rounded) >> 16);
}

static inline float nf_from_float16(uint16_t half)
{
    uint32_t magnitude = half & 0x7fffU;
    union nf_float_bits wide;

    if (magnitude >= 0x7c00)
        wide.bits = NF_FLOAT_INFINITY | magnitude << 13;
    else if (magnitude >= 0x400)
        wide.bits = (magnitude << 13) + ((127U - 15U) << 23);
    else
        wide.value = (float)magnitude * 0x1p-24F;
    wide.bits |= (half & 0x8000U) << 16;
    return wide.value;
}

static inline uint16_t nf_to_float16(float value)
{
    union nf_float_bits wide = {.value = value};
    uint32_t sign = wide.bits >> 16 & 0x8000;

    wide.bits &= 0x7fffffff;
    if (wide.bits > NF_FLOAT_INFINITY)
        return (uint16_t)(sign | 0x7e00 | (wide.bits >> 13 & 0x3ff));
    if (wide.value >= 65520.0F)
        return (uint16_t)(sign | 0x7c00);
    if (wide.value < 0x1p-14F) {
        /* Floats near 0.5 are 2^-24 apart, as subnormal halves are: the addition rounds. */
        wide.value += 0.5F;
        return (uint16_t)(sign | (wide.bits & 0x7ff));
    }
    uint32_t rebased = wide.bits - ((127U - 15U) << 23);
    return (uint16_t)(sign | (rebased + 0xfff + (rebased >> 13 & 1)) >> 13);
}

#endif
