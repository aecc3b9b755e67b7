#include "reduce/quantized.h"

#include "base/numbers.h"

#include <string.h>

#define PREFIX_SIZE ((uint32_t)sizeof(struct nf_quantized_prefix))
#define CHUNK ((size_t)NF_GROUPS_MAX * NF_GROUP) /* The elements that are converted at a time. */
#define SCALE_EXPONENT 0x7f80U
#define SCALE_PRECISION 8 /* The significant bits of bfloat16. */

static uint32_t group_size(unsigned packet_type)
{
    return nf_group_size(nf_quantized_bits(packet_type));
}

static uint32_t groups_in(unsigned packet_type, uint32_t size)
{
    return size < PREFIX_SIZE ? 0 : (size - PREFIX_SIZE) / group_size(packet_type);
}

/* Returns where a block's group starts, in bytes. */
static size_t offset_of(unsigned packet_type, size_t group)
{
    return PREFIX_SIZE + group * group_size(packet_type);
}

static const struct nf_width_kernels *kernels_for(const struct nf_kernels *kernels,
                                                  unsigned packet_type)
{
    return packet_type == NF_TYPE_INT8_GROUPS ? &kernels->groups->int8 : &kernels->groups->int4;
}

static struct nf_quantized_prefix prefix_of(const void *block)
{
    struct nf_quantized_prefix prefix;

    memcpy(&prefix, block, sizeof prefix);
    return prefix;
}

static uint32_t counter_at(struct nf_quantized_prefix prefix, size_t group)
{
    return prefix.seed + (prefix.position + (uint32_t)group) * NF_GROUP_HASHES;
}

unsigned nf_quantized_choose(unsigned wire, unsigned type, unsigned op, uint64_t count)
{
    bool applies = nf_type_part(type) == NETFOLD_FLOAT32 || nf_type_is_half(type);

    if (!applies || !nf_op_sums(op) || count <= NF_EXACT_COUNT_MAX)
        return 0;
    if (wire == NF_WIRE_INT8)
        return NF_TYPE_INT8_GROUPS;
    return wire == NF_WIRE_INT4 ? NF_TYPE_INT4_GROUPS : 0;
}

uint32_t nf_quantized_capacity(unsigned packet_type, uint32_t size)
{
    return groups_in(packet_type, size) * NF_GROUP;
}

uint32_t nf_quantized_size(unsigned packet_type, uint32_t count)
{
    return (uint32_t)offset_of(packet_type, nf_divide_up(count, NF_GROUP));
}

bool nf_quantized_is_valid(unsigned packet_type, const void *block, uint32_t size)
{
    uint32_t groups = groups_in(packet_type, size);

    if (groups == 0 || offset_of(packet_type, groups) != size ||
        prefix_of(block).plain_size > (size_t)groups * NF_GROUP * sizeof(float))
        return false;
    for (size_t offset = PREFIX_SIZE; offset < size; offset += group_size(packet_type)) {
        uint16_t scale = 0;

        memcpy(&scale, (const char *)block + offset, sizeof scale);
        if ((scale & SCALE_EXPONENT) == SCALE_EXPONENT)
            return false;
    }
    return true;
}

uint32_t nf_quantized_saving(unsigned packet_type, const void *block, uint32_t size)
{
    if (!nf_type_is_quantized(packet_type) || groups_in(packet_type, size) == 0)
        return 0;
    return (uint32_t)nf_max(prefix_of(block).plain_size, size) - size;
}

uint32_t nf_quantized_seed(uint64_t number, uint32_t rank)
{
    return (uint32_t)nf_mix(nf_mix(number) + rank);
}

/* ---- A rank's values ---- */

static void widen(const struct nf_kernels *kernels, unsigned type, void *floats, const void *values,
                  size_t count)
{
    if (type == NETFOLD_FLOAT32)
        memcpy(floats, values, count * sizeof(float));
    else
        kernels->of[type].widen(floats, values, count, 1);
}

static void narrow(const struct nf_kernels *kernels, unsigned type, void *values,
                   const void *floats, size_t count)
{
    if (type == NETFOLD_FLOAT32)
        memcpy(values, floats, count * sizeof(float));
    else
        kernels->of[type].narrow(values, floats, count);
}

/* Returns the values as whole groups of float32: where they are, or else in `chunk`. */
static const void *as_groups(const struct nf_kernels *kernels, unsigned type, float *chunk,
                             const void *values, size_t count)
{
    if (type == NETFOLD_FLOAT32 && count % NF_GROUP == 0)
        return values;
    widen(kernels, type, chunk, values, count);
    memset(chunk + count, 0, -count % NF_GROUP * sizeof(float));
    return chunk;
}

void nf_quantized_encode(const struct nf_quantizer *quantizer, void *block, const void *values,
                         uint32_t count, uint64_t first, uint32_t seed)
{
    const struct nf_width_kernels *width = kernels_for(quantizer->kernels, quantizer->packet_type);
    uint32_t size = nf_type_size(quantizer->type);
    struct nf_quantized_prefix prefix = {seed, (uint32_t)(first / NF_GROUP), count * size};
    _Alignas(NF_CACHE_LINE) float chunk[CHUNK];

    memcpy(block, &prefix, sizeof prefix);
    for (size_t done = 0; done < count; done += CHUNK) {
        size_t length = nf_min(CHUNK, count - done);
        const void *floats = as_groups(quantizer->kernels, quantizer->type, chunk,
                                       (const char *)values + done * size, length);

        width->encode((char *)block + offset_of(quantizer->packet_type, done / NF_GROUP), floats,
                      nf_divide_up(length, NF_GROUP), counter_at(prefix, done / NF_GROUP));
    }
}

void nf_quantized_decode(const struct nf_quantizer *quantizer, void *values, const void *block,
                         uint32_t first, uint32_t count)
{
    const struct nf_width_kernels *width = kernels_for(quantizer->kernels, quantizer->packet_type);
    _Alignas(NF_CACHE_LINE) float chunk[CHUNK];

    for (size_t done = 0, length = 0; done < count; done += length) {
        size_t skipped = (first + done) % NF_GROUP;
        const char *wire =
            (const char *)block + offset_of(quantizer->packet_type, (first + done) / NF_GROUP);
        char *place = (char *)values + done * nf_type_size(quantizer->type);

        length = nf_min(CHUNK - skipped, count - done);
        if (quantizer->type == NETFOLD_FLOAT32 && skipped == 0 && length % NF_GROUP == 0) {
            width->decode(place, wire, length / NF_GROUP);
        } else {
            width->decode(chunk, wire, nf_divide_up(skipped + length, NF_GROUP));
            narrow(quantizer->kernels, quantizer->type, place, chunk + skipped, length);
        }
    }
}

/* ---- A node's fold ---- */

/* A node's seed follows from its children's. So it differs from every other node's, and does not
 * depend on which rank or aggregator runs the node. */
static struct nf_quantized_prefix fold_prefixes(const struct nf_quantized_inputs *inputs)
{
    struct nf_quantized_prefix prefix = prefix_of(inputs->blocks[0]);

    for (uint32_t i = 1; i < inputs->count; i++)
        prefix.seed += prefix_of(inputs->blocks[i]).seed;
    prefix.seed = (uint32_t)nf_mix(prefix.seed);
    return prefix;
}

void nf_quantized_fold(const struct nf_kernels *kernels, void *block,
                       const struct nf_quantized_inputs *inputs, unsigned divisor)
{
    if (inputs->count == 1 && divisor == 1) {
        memcpy(block, inputs->blocks[0], inputs->size);
        return;
    }
    const struct nf_width_kernels *width = kernels_for(kernels, inputs->packet_type);
    struct nf_quantized_prefix prefix = fold_prefixes(inputs);
    size_t end = groups_in(inputs->packet_type, inputs->size);
    _Alignas(NF_CACHE_LINE) float total[CHUNK];

    memcpy(block, &prefix, sizeof prefix);
    for (size_t group = 0; group < end; group += NF_GROUPS_MAX) {
        size_t groups = nf_min(NF_GROUPS_MAX, end - group);
        size_t offset = offset_of(inputs->packet_type, group);

        width->decode(total, (const char *)inputs->blocks[0] + offset, groups);
        for (uint32_t i = 1; i < inputs->count; i++)
            width->accumulate(total, (const char *)inputs->blocks[i] + offset, groups);
        if (divisor > 1)
            kernels->of[NETFOLD_FLOAT32].divide(total, groups * NF_GROUP, divisor);
        width->encode((char *)block + offset, total, groups, counter_at(prefix, group));
    }
}

/* ---- Error feedback ---- */

/* Returns the significant bits that a scale may have, so that the type holds its product with any
 * code. It is 0 if the type is too coarse: the largest magnitude would miss the largest code. */
static unsigned scale_precision(unsigned packet_type, unsigned type)
{
    if (packet_type == 0 || (packet_type == NF_TYPE_INT8_GROUPS && nf_type_is_half(type)))
        return 0;
    unsigned code_bits = nf_quantized_bits(packet_type) - 1;

    return type == NETFOLD_BFLOAT16 ? SCALE_PRECISION - code_bits : SCALE_PRECISION;
}

void nf_quantized_feed_back(const struct nf_kernels *kernels, unsigned wire, unsigned type,
                            void *values, void *residual, uint64_t count)
{
    unsigned packet_type = nf_quantized_choose(wire, type, NETFOLD_SUM, count);
    unsigned precision = scale_precision(packet_type, type);
    bool halves = wire == NF_WIRE_BF16 && type == NETFOLD_FLOAT32;
    _Alignas(NF_CACHE_LINE) float chunk[CHUNK];
    _Alignas(NF_CACHE_LINE) float kept[CHUNK];

    for (uint64_t done = 0; done < count; done += CHUNK) {
        size_t length = nf_min(CHUNK, count - done);
        char *place = (char *)values + done * nf_type_size(type);
        char *wanted = (char *)residual + done * sizeof(float);

        kernels->of[NETFOLD_FLOAT32].fold[NETFOLD_SUM](
            wanted, as_groups(kernels, type, chunk, place, length), length);
        if (precision > 0) {
            kernels_for(kernels, packet_type)
                ->snap(kept, as_groups(kernels, NETFOLD_FLOAT32, chunk, wanted, length),
                       nf_divide_up(length, NF_GROUP), precision);
        } else if (halves) {
            narrow(kernels, NETFOLD_BFLOAT16, chunk, wanted, length);
            widen(kernels, NETFOLD_BFLOAT16, kept, chunk, length);
        }
        narrow(kernels, type, place, precision > 0 || halves ? (void *)kept : wanted, length);
        kernels->groups->keep_remainder(wanted, as_groups(kernels, type, chunk, place, length),
                                        length);
    }
}
