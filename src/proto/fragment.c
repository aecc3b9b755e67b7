#include "proto/fragment.h"

struct nf_geometry nf_geometry_of(uint32_t block, uint32_t value_size, uint64_t span)
{
    uint32_t room = block - (uint32_t)sizeof(struct nf_fragment);
    uint32_t key_size = span <= NF_SHORT_SPAN ? 2 : 4;

    if (span > UINT64_C(1) << 32)
        key_size = 8;
    return (struct nf_geometry){
        .span = span,
        .key_size = key_size,
        .value_size = value_size,
        .pair_size = key_size + value_size,
        .pairs = room / (key_size + value_size),
        .places = 8 * room / (8 * value_size + 1),
    };
}

struct nf_filling nf_fragment_choose(const struct nf_geometry *geometry, uint32_t slots,
                                     uint64_t pairs)
{
    if (!nf_geometry_is_dense(geometry, slots) ||
        pairs * geometry->places < geometry->span * geometry->pairs)
        return (struct nf_filling){NF_PAIRS,
                                   (uint32_t)nf_max(nf_divide_up(pairs, geometry->pairs), 1)};
    return (struct nf_filling){pairs == geometry->span ? NF_FULL : NF_ARRAY,
                               (uint32_t)nf_divide_up(geometry->span, geometry->places)};
}

static bool parse_pairs(struct nf_body *body, uint32_t length)
{
    const struct nf_geometry geometry = body->geometry;
    uint64_t least = 0;
    bool sound = true;

    body->entries = length / geometry.pair_size;
    for (uint32_t i = 0; i < body->entries; i++) {
        uint64_t key = nf_pair_key(&geometry, body->bytes + (size_t)i * geometry.pair_size);

        sound &= (key >= least) & (key < geometry.span);
        least = key + 1;
    }
    return sound && length % geometry.pair_size == 0;
}

static bool parse_array(struct nf_body *body, uint32_t length)
{
    const struct nf_geometry *geometry = &body->geometry;

    if (!nf_geometry_is_dense(geometry, body->fragment.slots) ||
        body->fragment.index >= nf_divide_up(geometry->span, geometry->places))
        return false;
    body->entries = nf_geometry_places(geometry, body->fragment.index);
    return length == (body->fragment.form == NF_ARRAY ? nf_bits_size(body->entries) : 0) +
                         body->entries * geometry->value_size;
}

bool nf_body_parse(struct nf_body *body, const struct nf_packet *packet, uint32_t block)
{
    const struct nf_fragment *fragment = &body->fragment;

    if (packet->length < sizeof *fragment || packet->length > block ||
        packet->header.flags & NF_MISMATCH ||
        (packet->header.op == NF_OP_PAIRS && !nf_fragment_carries(packet->header.type)))
        return false;
    memcpy(&body->fragment, packet->payload, sizeof *fragment);
    if (fragment->span == 0 || fragment->slots > NF_FRAGMENTS_MAX ||
        fragment->index >= fragment->slots || fragment->form > NF_FULL)
        return false;

    uint32_t length = packet->length - (uint32_t)sizeof *fragment;
    body->geometry = nf_geometry_of(block, nf_fragment_value_size(&packet->header), fragment->span);
    body->bytes = (const char *)packet->payload + sizeof *fragment;
    return fragment->form == NF_PAIRS ? parse_pairs(body, length) : parse_array(body, length);
}
