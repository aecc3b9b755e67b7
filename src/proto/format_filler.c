/* Zeros, which only load the links so that they can be timed. No buffer of the caller's is read or
 * written. */
#include "proto/lane.h"

static uint64_t begin(struct nf_lane *lane)
{
    return nf_format_plain.begin(lane);
}

static enum nf_workspace_use workspace_use(const struct nf_operation *operation)
{
    return nf_format_plain.workspace_use(operation);
}

static bool peek(struct nf_lane *lane, struct nf_block_descriptor *descriptor)
{
    return nf_format_plain.peek(lane, descriptor);
}

static void pack(const struct nf_lane *lane, const struct nf_block *block,
                 struct nf_packet_buffer *packet)
{
    static const char zeros[NF_BLOCK_MAX];

    (void)lane;
    packet->send.payload = zeros;
    packet->send.length = (uint32_t)nf_span_size(block->descriptor.bytes);
    if (!nf_operation_wants(block->operation, block->descriptor.bytes))
        packet->header.flags |= NF_UNWANTED;
}

static bool unpack(const struct nf_lane *lane, const struct nf_block *block,
                   const struct nf_packet *result)
{
    (void)lane;
    (void)block;
    (void)result;
    return true;
}

const struct nf_payload_format nf_format_filler = {
    .begin = begin,
    .workspace_use = workspace_use,
    .peek = peek,
    .pack = pack,
    .unpack = unpack,
};
