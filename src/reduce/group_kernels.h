/* The inner loops of the int8 and int4 wires, in one set for each instruction set. All sets give
 * the same bits. No buffer needs alignment.
 *
 * A group is a bfloat16 scale and then a signed code for each of 32 elements, whose value is the
 * code times the scale. An int8 code is a byte. With int4, byte i has the code of element i in its
 * low half, and that of element i + 16 in its high half.
 *
 * The scale's sign bit marks a group with an infinity or a NaN. There, the largest code and its
 * negative are the infinities, and the code below that is NaN. */
#ifndef NF_REDUCE_GROUP_KERNELS_H
#define NF_REDUCE_GROUP_KERNELS_H

#include <stddef.h>
#include <stdint.h>

#define NF_GROUP 32      /* The elements that share a scale. */
#define NF_GROUPS_MAX 32 /* The most groups that a kernel takes in one call. */
/* A group's stochastic rounding takes the bytes of so many hashes. */
#define NF_GROUP_HASHES (NF_GROUP / 4)

typedef void (*nf_group_decode_fn)(void *restrict floats, const void *restrict wire, size_t groups);

/* The kernels for codes of one width. Their values are float32. */
struct nf_width_kernels {
    /* Rounds stochastically, by the hashes of `counter` and the numbers that follow it. */
    void (*encode)(void *restrict wire, const void *restrict floats, size_t groups,
                   uint32_t counter);
    nf_group_decode_fn decode;
    nf_group_decode_fn accumulate; /* Decodes, and adds to the floats. */
    /* Rounds to the nearest values that encode() keeps exactly, under scales with `precision`
     * significant bits, from 5 to 8. A group with an infinity or a NaN is only copied. */
    void (*snap)(void *restrict snapped, const void *restrict floats, size_t groups,
                 unsigned precision);
};

struct nf_group_kernels {
    struct nf_width_kernels int8;
    struct nf_width_kernels int4;
    /* floats[i] -= kept[i], or 0 where that is not finite. */
    void (*keep_remainder)(void *restrict floats, const void *restrict kept, size_t count);
};

/* The bytes of a group whose codes have so many bits. */
static inline uint32_t nf_group_size(unsigned bits)
{
    return (uint32_t)sizeof(uint16_t) + NF_GROUP * bits / 8;
}

/* The largest code of so many bits. */
static inline int nf_group_levels(unsigned bits)
{
    return (1 << (bits - 1)) - 1;
}

#endif
