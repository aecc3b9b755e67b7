/* The int8 and int4 wires. Unlike a codec's, their blocks have types that only packets have: a node
 * decodes its children's blocks, adds them as float32, and encodes the total. docs/precision.md has
 * the format and its error bounds.
 *
 * A block is a prefix and then whole groups, of which the last is filled up with zeros. Groups are
 * aligned in the vector, and their noise follows from their position. So the bits do not depend on
 * how the vector is cut into blocks. No buffer needs alignment. */
#ifndef NF_REDUCE_QUANTIZED_H
#define NF_REDUCE_QUANTIZED_H

#include "reduce/kernels.h"
#include "reduce/modes.h"

/* A vector of up to so many real numbers, such as a loss or a count, is never quantized. */
#define NF_EXACT_COUNT_MAX 4096

struct nf_quantized_prefix {
    uint32_t seed;       /* The sender's own seed for stochastic rounding. */
    uint32_t position;   /* How many groups of the vector come before this block. It wraps. */
    uint32_t plain_size; /* The bytes that the block's elements have in the callers' vectors. */
};

/* How a rank's values travel. */
struct nf_quantizer {
    const struct nf_kernels *kernels;
    unsigned packet_type; /* NF_TYPE_INT8_GROUPS or NF_TYPE_INT4_GROUPS. */
    unsigned type;        /* The values' own: float32, bfloat16 or float16. */
};

/* Returns the packets' type for a vector of `count` real numbers, or 0 if it is not quantized. */
unsigned nf_quantized_choose(unsigned wire, unsigned type, unsigned op, uint64_t count);

static inline unsigned nf_quantized_bits(unsigned packet_type)
{
    return packet_type == NF_TYPE_INT8_GROUPS ? 8 : 4;
}

/* The largest code: 127 or 7. */
static inline int nf_quantized_levels(unsigned packet_type)
{
    return nf_group_levels(nf_quantized_bits(packet_type));
}

/* Returns how many elements fit in `size` bytes. It is a multiple of NF_GROUP, and may be 0. */
uint32_t nf_quantized_capacity(unsigned packet_type, uint32_t size);

/* Returns the bytes of a block of `count` elements. */
uint32_t nf_quantized_size(unsigned packet_type, uint32_t count);

/* Whether the block has whole groups, finite scales, and a plain size that fits them. The functions
 * that read a block take only such. */
bool nf_quantized_is_valid(unsigned packet_type, const void *block, uint32_t size);

/* Returns how many bytes shorter a payload is for being quantized. It takes any packet type. */
uint32_t nf_quantized_saving(unsigned packet_type, const void *block, uint32_t size);

/* Returns a rank's seed for its call `number`. */
uint32_t nf_quantized_seed(uint64_t number, uint32_t rank);

/* `values` are the `count` elements from the vector's element `first` on, which starts a group. */
void nf_quantized_encode(const struct nf_quantizer *quantizer, void *block, const void *values,
                         uint32_t count, uint64_t first, uint32_t seed);

/* Writes the `count` elements from the block's element `first` on. */
void nf_quantized_decode(const struct nf_quantizer *quantizer, void *values, const void *block,
                         uint32_t first, uint32_t count);

/* The blocks of a node's children, in their order. All have one type and size. */
struct nf_quantized_inputs {
    const void *const *blocks;
    uint32_t count; /* At least 1. */
    uint32_t size;
    unsigned packet_type;
};

/* Encodes the inputs' sum over `divisor`. A lone input that needs no division is only copied. */
void nf_quantized_fold(const struct nf_kernels *kernels, void *block,
                       const struct nf_quantized_inputs *inputs, unsigned divisor);

/* Error feedback, as netfold_quantize() describes it. */
void nf_quantized_feed_back(const struct nf_kernels *kernels, unsigned wire, unsigned type,
                            void *values, void *residual, uint64_t count);

#endif
