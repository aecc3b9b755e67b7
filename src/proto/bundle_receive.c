#include "proto/bundle.h"
#include "reduce/lossless.h"

#include <stdlib.h>
#include <string.h>

/* A partial is given up once so many others have been begun, so that losses do not slow the search
 * for ever. */
#define PARTIAL_LIFE (UINT64_C(16) * NF_REASSEMBLY_PACKETS)

/* A member, or the part of it that one bundle holds. */
struct piece {
    struct nf_header header;
    uint16_t descriptor;
    uint32_t offset;
    uint32_t size;
    const char *bytes;
};

/* A member of which some pieces have arrived. Its header and descriptor settle its bytes, so pieces
 * of different transmissions may be joined, however each was cut. */
struct partial {
    struct nf_header header; /* Without NF_CONGESTED. */
    uint64_t opened;         /* The order in which it was begun. */
    uint16_t descriptor;
    /* The bytes before `front`, and those from `back` on, have arrived. */
    uint16_t front;
    uint16_t back;
    uint8_t buffer; /* Its number among the payloads. */
    uint8_t marks;  /* NF_CONGESTED if any piece had it. */
};

_Static_assert(NF_REASSEMBLY_PACKETS <= UINT8_MAX + 1, "a byte numbers the payloads");

struct nf_reassembly {
    uint32_t block;
    uint32_t count; /* The first so many partials are in use. */
    uint64_t opened;
    struct partial partials[NF_REASSEMBLY_PACKETS];
    char payloads[];
};

struct nf_reassembly *nf_reassembly_create(uint32_t block)
{
    struct nf_reassembly *reassembly =
        malloc(sizeof *reassembly + (size_t)NF_REASSEMBLY_PACKETS * block);

    if (!reassembly)
        return NULL;
    *reassembly = (struct nf_reassembly){block};
    for (unsigned i = 0; i < NF_REASSEMBLY_PACKETS; i++)
        reassembly->partials[i].buffer = (uint8_t)i;
    return reassembly;
}

static uint32_t whole_size(const struct piece *piece)
{
    return piece->descriptor & ~NF_MEMBER_COMPRESSED;
}

/* ---- Members that were cut ---- */

static struct partial *find_oldest(struct nf_reassembly *reassembly)
{
    struct partial *oldest = reassembly->partials;

    for (struct partial *each = oldest; each < reassembly->partials + reassembly->count; each++)
        oldest = each->opened < oldest->opened ? each : oldest;
    return oldest;
}

/* Its payload stays as it is until another partial is opened. */
static void close_partial(struct nf_reassembly *reassembly, struct partial *partial)
{
    struct partial *last = &reassembly->partials[--reassembly->count];
    uint8_t buffer = partial->buffer;

    *partial = *last;
    last->buffer = buffer;
}

static struct partial *find_or_open(struct nf_reassembly *reassembly, const struct piece *piece)
{
    struct nf_header header = piece->header;
    struct partial *partial = reassembly->partials + reassembly->count;

    header.flags &= (uint8_t)~NF_CONGESTED;
    while (partial-- > reassembly->partials) {
        if (partial->header.sequence == header.sequence &&
            partial->descriptor == piece->descriptor &&
            memcmp(&partial->header, &header, sizeof header) == 0)
            return partial;
        if (reassembly->opened - partial->opened > PARTIAL_LIFE)
            close_partial(reassembly, partial);
    }
    partial = reassembly->count < NF_REASSEMBLY_PACKETS ? &reassembly->partials[reassembly->count++]
                                                        : find_oldest(reassembly);
    *partial = (struct partial){header, ++reassembly->opened,        piece->descriptor,
                                0,      (uint16_t)whole_size(piece), partial->buffer};
    return partial;
}

/* Returns true if the piece completes its member, and then makes it the whole member. A piece that
 * meets neither end of what has arrived counts as lost. */
static bool join(struct nf_reassembly *reassembly, struct piece *piece)
{
    struct partial *partial = find_or_open(reassembly, piece);
    char *payload = reassembly->payloads + (size_t)partial->buffer * reassembly->block;
    uint32_t end = piece->offset + piece->size;

    memcpy(payload + piece->offset, piece->bytes, piece->size);
    partial->marks |= piece->header.flags & NF_CONGESTED;
    if (piece->offset <= partial->front)
        partial->front = (uint16_t)nf_max(partial->front, end);
    if (end >= partial->back)
        partial->back = (uint16_t)nf_min(partial->back, piece->offset);
    if (partial->front < partial->back)
        return false;
    piece->header.flags |= partial->marks;
    piece->bytes = payload;
    piece->size = whole_size(piece);
    close_partial(reassembly, partial);
    return true;
}

/* ---- Bundles ---- */

struct reader {
    const char *at;
    const char *end;
};

static bool read_field(struct reader *reader, uint16_t *field)
{
    if ((size_t)(reader->end - reader->at) < sizeof *field)
        return false;
    memcpy(field, reader->at, sizeof *field);
    reader->at += sizeof *field;
    return true;
}

/* Returns false if the piece does not lie within a block. */
static bool read_bytes(struct reader *reader, struct piece *piece, uint32_t block)
{
    if (whole_size(piece) > block || (piece->offset > 0 && piece->offset >= whole_size(piece)))
        return false;
    piece->bytes = reader->at;
    piece->size =
        (uint32_t)nf_min(whole_size(piece) - piece->offset, (size_t)(reader->end - reader->at));
    reader->at += piece->size;
    return true;
}

static enum nf_verdict deliver_member(const struct piece *member, const struct nf_route *from,
                                      nf_deliver_fn deliver, void *context)
{
    _Alignas(NF_CACHE_LINE) char decoded[NF_LOSSLESS_BUFFER];
    struct nf_packet packet = {member->header, member->bytes, member->size};

    if (member->descriptor & NF_MEMBER_COMPRESSED) {
        packet.payload = decoded;
        packet.length = (uint32_t)nf_lossless_decode(decoded, member->bytes, member->size);
        if (packet.length == 0)
            return NF_MALFORMED;
    }
    return deliver(context, &packet, from);
}

enum nf_verdict nf_unbundle(struct nf_reassembly *reassembly, const struct nf_packet *packet,
                            const struct nf_route *from, nf_deliver_fn deliver, void *context)
{
    if (!nf_is_bundle(&packet->header))
        return deliver(context, packet, from);

    struct reader reader = {packet->payload, (const char *)packet->payload + packet->length};
    struct nf_header first = packet->header;
    uint64_t worst = NF_ACCEPTED;
    uint16_t offset = 0;
    uint16_t descriptor = 0;

    if (first.flags & NF_MISMATCH || !read_field(&reader, &offset))
        return NF_MALFORMED;
    first.kind = first.kind == NF_RESULTS ? NF_RESULT : NF_CONTRIBUTION;
    for (uint32_t index = 0; read_field(&reader, &descriptor); index++) {
        struct piece piece = {nf_header_after(first, index), descriptor, index == 0 ? offset : 0};

        if (index == NF_MEMBERS_MAX || !read_bytes(&reader, &piece, reassembly->block))
            return NF_MALFORMED;
        if (piece.size == whole_size(&piece) || (piece.size > 0 && join(reassembly, &piece)))
            worst = nf_max(worst, deliver_member(&piece, from, deliver, context));
    }
    return (enum nf_verdict)worst;
}
