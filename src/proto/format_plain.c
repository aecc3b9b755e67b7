#include "proto/own_segment.h"

#include <string.h>

static uint64_t begin(struct nf_lane *lane)
{
    lane->stripe = nf_operation_stripe(lane->operation, lane->header.lane);
    return nf_span_size(lane->stripe);
}

static enum nf_workspace_use workspace_use(const struct nf_operation *operation)
{
    return nf_dense_workspace_use(operation, operation->type);
}

static bool peek(struct nf_lane *lane, struct nf_block_descriptor *descriptor)
{
    descriptor->bytes = nf_operation_block(lane->operation, lane->stripe, lane->sent);
    return true;
}

/* Where the rank gives only a part of the block, the rest is zeros. */
static void give(const struct nf_operation *operation, struct nf_span bytes,
                 struct nf_packet_buffer *packet)
{
    struct nf_span given = nf_span_intersect(bytes, operation->gives);
    struct nf_send *send = &packet->send;

    if (nf_span_size(given) == 0)
        return;
    send->length = (uint32_t)nf_span_size(bytes);
    send->payload = (const char *)operation->input + (given.first - operation->gives.first);
    nf_prefetch_ahead(send->payload, send->length, operation->gives.end - given.first);
    if (nf_span_size(given) == send->length)
        return;
    memset(packet->scratch, 0, send->length);
    memcpy(packet->scratch + (given.first - bytes.first), send->payload, nf_span_size(given));
    send->payload = packet->scratch;
}

static void pack(const struct nf_lane *lane, const struct nf_block *block,
                 struct nf_packet_buffer *packet)
{
    const struct nf_operation *operation = block->operation;

    (void)lane;
    if (!operation->codec && nf_block_has_keeper(block)) {
        if (operation->op == NETFOLD_AVG)
            packet->header.op = NETFOLD_SUM; /* The keeper divides. */
        if (nf_block_is_kept(block))
            return;
    }
    give(operation, block->descriptor.bytes, packet);
    if (!nf_operation_wants(operation, block->descriptor.bytes)) {
        packet->header.flags |= NF_UNWANTED;
        /* No result will come, so the rank copies any bytes that it both gives and takes. */
        nf_operation_store(operation, block->descriptor.bytes, packet->send.payload);
    }
}

static void store_with_own(const struct nf_lane *lane, const struct nf_block *block,
                           const struct nf_packet *others)
{
    const struct nf_operation *operation = block->operation;
    struct nf_span bytes = block->descriptor.bytes;
    _Alignas(NF_CACHE_LINE) char result[NF_BLOCK_MAX];

    nf_own_segment_fold(lane->plan, operation->type, operation->op, result, others->payload,
                        (const char *)operation->input + bytes.first, others->length);
    nf_operation_store(operation, bytes, result);
}

static bool unpack(const struct nf_lane *lane, const struct nf_block *block,
                   const struct nf_packet *result)
{
    const struct nf_operation *operation = block->operation;
    struct nf_span bytes = block->descriptor.bytes;

    if (result->length != (nf_operation_wants(operation, bytes) ? nf_span_size(bytes) : 0))
        return false;
    if (!operation->codec && nf_block_is_kept(block))
        store_with_own(lane, block, result);
    else if (result->length > 0)
        nf_operation_store(operation, bytes, result->payload);
    return true;
}

static const void *find_result(const struct nf_block *block, uint32_t length)
{
    const struct nf_operation *operation = block->operation;
    struct nf_span bytes = block->descriptor.bytes;

    if (nf_span_size(nf_span_intersect(bytes, operation->takes)) != length)
        return NULL;
    return (const char *)operation->output + (bytes.first - operation->takes.first);
}

const struct nf_payload_format nf_format_plain = {
    .begin = begin,
    .workspace_use = workspace_use,
    .peek = peek,
    .pack = pack,
    .unpack = unpack,
    .find_result = find_result,
};
