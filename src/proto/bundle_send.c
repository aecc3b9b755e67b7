#include "proto/bundle.h"
#include "reduce/lossless.h"
#include "reduce/quantized.h"

#include <string.h>

#define FIELD ((uint32_t)sizeof(uint16_t)) /* The size of the offset, and of a descriptor. */
#define COMPRESSIBLE_MIN 128               /* A shorter payload is not worth the time. */
/* Compression must save more than a member's fields take, in the two bundles that it may be in. */
#define SAVING_MIN (3 * FIELD)

_Static_assert(NF_BLOCK_MAX <= NF_LOSSLESS_MAX, "every block can be compressed");

static void append(struct nf_bundler *bundler, const void *bytes, uint32_t size)
{
    if (size > 0)
        memcpy(bundler->buffer + bundler->size, bytes, size);
    bundler->size += size;
}

static void append_field(struct nf_bundler *bundler, uint32_t value)
{
    append(bundler, &(uint16_t){(uint16_t)value}, FIELD);
}

/* Whether the bundle is one whole member that is not compressed. */
static bool holds_plain_packet(const struct nf_bundler *bundler)
{
    uint16_t fields[2];

    memcpy(fields, bundler->buffer, sizeof fields);
    return bundler->members == 1 && fields[0] == 0 && fields[1] == bundler->size - sizeof fields;
}

void nf_bundler_flush(struct nf_bundler *bundler)
{
    if (bundler->members == 0)
        return;
    struct nf_header header = bundler->first;
    struct nf_send send = {bundler->route, &header, bundler->buffer, bundler->size, bundler->batch};

    if (holds_plain_packet(bundler)) {
        send.payload = bundler->buffer + (size_t)2 * FIELD;
        send.length -= 2 * FIELD;
    } else {
        header.kind = header.kind == NF_RESULT ? NF_RESULTS : NF_CONTRIBUTIONS;
    }
    bundler->members = bundler->size = 0;
    bundler->sink->send(bundler->sink, &send);
}

/* A bundle has at most a batch of members, so that losing one does not stop the results that clock
 * the lane. */
static bool can_join(const struct nf_bundler *bundler, const struct nf_send *send)
{
    struct nf_header next = nf_header_after(bundler->first, bundler->members);

    return bundler->members < nf_min(send->batch, NF_MEMBERS_MAX) &&
           send->route == bundler->route && memcmp(&next, send->header, sizeof next) == 0;
}

static void open_bundle(struct nf_bundler *bundler, const struct nf_send *send, uint32_t offset)
{
    bundler->first = *send->header;
    bundler->route = send->route;
    bundler->batch = send->batch;
    append_field(bundler, offset);
}

/* GSO needs equal sizes, so a last byte that no descriptor fits in is padding. */
static void flush_if_full(struct nf_bundler *bundler)
{
    if (bundler->room - bundler->size >= FIELD)
        return;
    append(bundler, "", bundler->room - bundler->size);
    nf_bundler_flush(bundler);
}

static void add_member(struct nf_bundler *bundler, const struct nf_send *send, const char *bytes,
                       uint32_t descriptor)
{
    uint32_t size = descriptor & ~NF_MEMBER_COMPRESSED;
    uint32_t done = 0;

    if (!can_join(bundler, send))
        nf_bundler_flush(bundler);
    do {
        if (bundler->members++ == 0)
            open_bundle(bundler, send, done);
        append_field(bundler, descriptor);
        uint32_t piece = (uint32_t)nf_min(size - done, bundler->room - bundler->size);

        append(bundler, piece > 0 ? bytes + done : NULL, piece);
        done += piece;
        flush_if_full(bundler);
    } while (done < size);
}

/* Returns the bytes that it saves, or 0 if it leaves the packet to the caller. */
static uint32_t add_compressed(struct nf_bundler *bundler, const struct nf_send *send)
{
    _Alignas(NF_CACHE_LINE) char bytes[NF_LOSSLESS_BUFFER];
    uint32_t size =
        (uint32_t)nf_lossless_encode(bytes, send->payload, send->length, send->header->type);

    if (size == 0 || size + SAVING_MIN >= send->length)
        return 0;
    add_member(bundler, send, bytes, size | NF_MEMBER_COMPRESSED);
    return send->length - size;
}

/* The mirror must see a mirrored contribution whole. */
static bool may_be_member(const struct nf_send *send)
{
    const struct nf_header *header = send->header;

    return nf_route_crosses_network(send->route) && !(header->flags & NF_MISMATCH) &&
           (header->kind == NF_CONTRIBUTION ? !(header->flags & NF_MIRRORED)
                                            : header->kind == NF_RESULT);
}

/* Such a packet is better sent as it is, which copies nothing and adds no byte. */
static bool fills_datagram(const struct nf_bundler *bundler, uint32_t length)
{
    return length <= bundler->room && length >= bundler->room - bundler->room / 8;
}

uint32_t nf_bundler_send(struct nf_bundler *bundler, const struct nf_send *send, bool compress)
{
    bool is_member = may_be_member(send);
    uint32_t by_quantizing =
        is_member ? nf_quantized_saving(send->header->type, send->payload, send->length) : 0;
    uint32_t saved = is_member && compress && send->length >= COMPRESSIBLE_MIN
                         ? add_compressed(bundler, send)
                         : 0;

    if (saved > 0)
        return by_quantizing + saved;
    if (is_member && !fills_datagram(bundler, send->length)) {
        add_member(bundler, send, send->payload, send->length);
    } else {
        nf_bundler_flush(bundler);
        bundler->sink->send(bundler->sink, send);
    }
    return by_quantizing;
}
