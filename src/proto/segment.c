#include "proto/segment.h"

#include "base/numbers.h"

#include <stdlib.h>
#include <string.h>

#define PREFIX_SIZE ((uint32_t)sizeof(struct nf_segment_prefix))
#define UNIT NF_BLOCK_ALIGN /* Arrival is tracked in units of this many bytes. */

void nf_segmenter_send(struct nf_segmenter *segmenter, struct nf_sink *sink,
                       const struct nf_send *send)
{
    uint32_t room = (segmenter->size - PREFIX_SIZE) / UNIT * UNIT;
    struct nf_header header = *send->header;
    struct nf_segment_prefix prefix = {
        .serial = ++segmenter->serial,
        .sender = segmenter->sender,
        .length = (uint16_t)send->length,
        .kind = header.kind,
    };
    char payload[NF_BLOCK_MAX];
    struct nf_send segment = {send->route, &header, payload, .batch = NF_BATCH_PACKETS_MAX};

    header.kind = NF_SEGMENT;
    for (uint32_t offset = 0; offset < send->length; offset += room) {
        uint32_t size = (uint32_t)nf_min(room, send->length - offset);

        prefix.offset = (uint16_t)offset;
        memcpy(payload, &prefix, PREFIX_SIZE);
        memcpy(payload + PREFIX_SIZE, (const char *)send->payload + offset, size);
        segment.length = PREFIX_SIZE + size;
        sink->send(sink, &segment);
    }
}

/* A packet of which some segments have arrived. */
struct partial {
    uint64_t opened;                 /* The order in which it was begun, or 0 if it is unused. */
    struct nf_segment_prefix prefix; /* From its first segment to arrive. */
    struct nf_header header;
    uint32_t missing; /* Units that have not arrived. */
    uint8_t arrived[NF_BLOCK_MAX / UNIT / 8 + 1];
};

struct nf_reassembly {
    uint32_t block;
    uint32_t recent; /* The partial packet that was last added to. */
    uint64_t opened;
    struct partial partials[NF_REASSEMBLY_PACKETS];
    _Alignas(UNIT) char payloads[];
};

struct nf_reassembly *nf_reassembly_create(uint32_t block)
{
    struct nf_reassembly *reassembly =
        calloc(1, sizeof *reassembly + (size_t)NF_REASSEMBLY_PACKETS * block);

    if (reassembly)
        reassembly->block = block;
    return reassembly;
}

static bool parse(const struct nf_packet *segment, uint32_t block, struct nf_segment_prefix *prefix)
{
    if (segment->length <= PREFIX_SIZE || segment->header.flags & NF_MISMATCH)
        return false;
    memcpy(prefix, segment->payload, PREFIX_SIZE);
    uint32_t end = prefix->offset + segment->length - PREFIX_SIZE;

    return (prefix->kind == NF_CONTRIBUTION || prefix->kind == NF_RESULT) &&
           prefix->length <= block && prefix->offset % UNIT == 0 &&
           (end == prefix->length || (end < prefix->length && end % UNIT == 0));
}

/* Returns the index of the segment's packet. A new packet takes an unused entry, or the oldest. */
static uint32_t find_or_open(struct nf_reassembly *reassembly, const struct nf_header *header,
                             const struct nf_segment_prefix *prefix)
{
    struct partial *partials = reassembly->partials;
    uint32_t oldest = reassembly->recent;

    for (uint32_t i = 0; i < NF_REASSEMBLY_PACKETS; i++) {
        uint32_t index = (reassembly->recent + i) % NF_REASSEMBLY_PACKETS;
        const struct partial *partial = &partials[index];

        if (partial->opened > 0 && partial->prefix.serial == prefix->serial &&
            partial->prefix.sender == prefix->sender)
            return index;
        oldest = partial->opened < partials[oldest].opened ? index : oldest;
    }
    partials[oldest] = (struct partial){++reassembly->opened, *prefix, *header,
                                        (uint32_t)nf_divide_up(prefix->length, UNIT)};
    partials[oldest].header.kind = prefix->kind;
    return oldest;
}

enum nf_verdict nf_reassembly_add(struct nf_reassembly *reassembly, const struct nf_packet *segment,
                                  struct nf_packet *whole)
{
    struct nf_segment_prefix prefix;

    whole->payload = NULL;
    if (!parse(segment, reassembly->block, &prefix))
        return NF_MALFORMED;
    reassembly->recent = find_or_open(reassembly, &segment->header, &prefix);
    struct partial *partial = &reassembly->partials[reassembly->recent];
    char *payload = reassembly->payloads + (size_t)reassembly->recent * reassembly->block;
    uint32_t size = segment->length - PREFIX_SIZE;

    if (prefix.length != partial->prefix.length)
        return NF_MALFORMED;
    if (nf_bits_get(partial->arrived, prefix.offset / UNIT))
        return NF_DUPLICATE;
    memcpy(payload + prefix.offset, (const char *)segment->payload + PREFIX_SIZE, size);
    for (uint32_t unit = prefix.offset / UNIT; unit * UNIT < prefix.offset + size; unit++) {
        partial->missing -= !nf_bits_get(partial->arrived, unit);
        nf_bits_set(partial->arrived, unit);
    }
    partial->header.flags |= segment->header.flags & NF_CONGESTED;
    if (partial->missing == 0) {
        partial->opened = 0;
        *whole = (struct nf_packet){partial->header, payload, prefix.length};
    }
    return NF_ACCEPTED;
}
