/* The constants of the lossless format, which docs/protocol.md describes. */
#ifndef NF_REDUCE_LOSSLESS_FORMAT_H
#define NF_REDUCE_LOSSLESS_FORMAT_H

#include "base/numbers.h"
#include "reduce/lossless.h"

#define HEADER_SIZE 3     /* The original length in two bytes, and the layout in one. */
#define ALL_ZEROS 0       /* The layout of a payload of zeros. Any other has the element's width. */
#define HAS_ZERO_MAP 0x80 /* In the layout: elements that are zero are left out of the planes. */
#define WIDTH_MAX 8
#define GROUP 64       /* Bitmaps of several bits are interleaved in groups of this many values. */
#define UNTIERED_MAX 4 /* This many values or fewer get no further tier. */
#define TIERS_MAX 3

/* Vector loops run to the end of a group, so each buffer has a group to spare. */
#define PLANE_BUFFER (NF_LOSSLESS_MAX / 2 + 2 * GROUP)
#define PLANES_BUFFER (NF_LOSSLESS_MAX + WIDTH_MAX * 2 * GROUP)
#define BITMAP_BUFFER (NF_LOSSLESS_MAX / 2 / 8 + 2 * GROUP)

/* How one byte plane is stored. */
enum method {
    METHOD_RAW,
    METHOD_ZERO,
    METHOD_BITS,     /* Only the bits that vary. */
    METHOD_SPARSE,   /* Only the bytes that are not zero, and their positions. */
    METHOD_NIBBLES,  /* All the high nibbles, and the low ones that are not zero. */
    METHOD_CENTERED, /* The first of those that store the distance from a center, in tiers. */
    METHOD_REVERSED = METHOD_CENTERED + 6, /* The first of those that store reversed bits so. */
    METHOD_COUNT = METHOD_REVERSED + 2,
};

/* The bits of a code in each tier, up to a 0. */
/* clang-format off */
static const uint8_t tier_bits[METHOD_COUNT][TIERS_MAX + 1] = {
    [METHOD_CENTERED] = {1, 2, 2}, {2, 2, 3}, {3, 2, 3}, {4, 3}, {5, 4}, {6},
    [METHOD_REVERSED] = {1}, {3, 5},
};
/* clang-format on */

/* The rotation of an element's top 16 bits that brings a float's exponent into the top byte. Of
 * float64's 11 bits, that holds the low 8. */
static inline unsigned rotation(unsigned width)
{
    return width == 8 ? 4 : 1;
}

static inline size_t plane_stride(size_t count)
{
    return (nf_divide_up(count, GROUP) + 1) * GROUP;
}

/* A mask of the values in the next group, when `left` values remain. */
static inline uint64_t group_mask(size_t left)
{
    return left >= GROUP ? UINT64_MAX : (UINT64_C(1) << left) - 1;
}

/* The bytes in each bitmap of that group. */
static inline size_t group_bitmap_size(size_t left)
{
    return nf_bits_size(nf_min(left, GROUP));
}

#endif
