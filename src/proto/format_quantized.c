/* Blocks of the int8 and int4 wires. The noise of their rounding follows from the call, the rank
 * and the place in the vector, so a block is the same whenever and wherever it is sent. */
#include "proto/lane.h"
#include "reduce/quantized.h"

static struct nf_quantizer quantizer_of(const struct nf_operation *operation)
{
    return (struct nf_quantizer){nf_kernels_fastest(), operation->quantized,
                                 nf_type_part(operation->type)};
}

static uint64_t elements_in(const struct nf_operation *operation, uint64_t bytes)
{
    return bytes >> __builtin_ctz(operation->size);
}

static uint64_t begin(struct nf_lane *lane)
{
    return nf_format_plain.begin(lane);
}

static enum nf_workspace_use workspace_use(const struct nf_operation *operation)
{
    (void)operation;
    return NF_TWO_FROM_POOL;
}

static bool peek(struct nf_lane *lane, struct nf_block_descriptor *descriptor)
{
    return nf_format_plain.peek(lane, descriptor);
}

static void pack(const struct nf_lane *lane, const struct nf_block *block,
                 struct nf_packet_buffer *packet)
{
    const struct nf_operation *operation = block->operation;
    struct nf_quantizer quantizer = quantizer_of(operation);
    struct nf_span bytes = block->descriptor.bytes;
    uint32_t count = (uint32_t)elements_in(operation, nf_span_size(bytes));

    (void)lane;
    packet->header.type = operation->quantized;
    if (!nf_operation_wants(operation, bytes))
        packet->header.flags |= NF_UNWANTED;
    if (nf_span_size(operation->gives) == 0)
        return;
    nf_quantized_encode(&quantizer, packet->scratch, (const char *)operation->input + bytes.first,
                        count, elements_in(operation, operation->bytes_before + bytes.first),
                        nf_quantized_seed(operation->number, operation->rank));
    packet->send.payload = packet->scratch;
    packet->send.length = nf_quantized_size(operation->quantized, count);
}

static bool unpack(const struct nf_lane *lane, const struct nf_block *block,
                   const struct nf_packet *result)
{
    const struct nf_operation *operation = block->operation;
    struct nf_quantizer quantizer = quantizer_of(operation);
    struct nf_span bytes = block->descriptor.bytes;
    struct nf_span taken = nf_span_intersect(bytes, operation->takes);
    uint32_t count = (uint32_t)elements_in(operation, nf_span_size(bytes));

    if (!nf_operation_wants(operation, bytes))
        return nf_format_plain.unpack(lane, block, result);
    if (result->length != nf_quantized_size(operation->quantized, count) ||
        !nf_quantized_is_valid(operation->quantized, result->payload, result->length))
        return false;
    nf_quantized_decode(
        &quantizer, (char *)operation->output + (taken.first - operation->takes.first),
        result->payload, (uint32_t)elements_in(operation, taken.first - bytes.first),
        (uint32_t)elements_in(operation, nf_span_size(taken)));
    return true;
}

const struct nf_payload_format nf_format_quantized = {
    .begin = begin,
    .workspace_use = workspace_use,
    .peek = peek,
    .pack = pack,
    .unpack = unpack,
};
