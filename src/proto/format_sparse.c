#include "proto/lane.h"
#include "proto/sparse.h"

/* ---- Which blocks a lane takes ---- */

/* Blocks are dealt out by the lanes' shares, so that results come nearly in the order of their
 * indices. Returns the lane's first block from `piece` on. */
static uint64_t next_of_lane(const struct nf_lane *lane, uint64_t piece)
{
    const struct nf_operation *operation = lane->operation;
    uint64_t before = nf_operation_share_before(operation, lane->header.lane);
    uint64_t share = nf_operation_share(operation, lane->header.lane);

    while (piece < operation->sparse->pieces.count &&
           ((uint64_t)(uint32_t)(piece * NF_GOLDEN_32) * operation->total_share >> 32) - before >=
               share)
        piece++;
    return piece;
}

static uint64_t begin(struct nf_lane *lane)
{
    const struct nf_pieces *pieces = &lane->operation->sparse->pieces;
    uint64_t slots = 0;

    lane->piece = next_of_lane(lane, 0);
    lane->piece_at = 0;
    for (uint64_t i = lane->piece; i < pieces->count; i = next_of_lane(lane, i + 1))
        slots += nf_piece_slots(&pieces->list[i]);
    return slots;
}

static enum nf_workspace_use workspace_use(const struct nf_operation *operation)
{
    (void)operation;
    return NF_BY_SLOT;
}

static bool peek(struct nf_lane *lane, struct nf_block_descriptor *descriptor)
{
    const struct nf_pieces *pieces = &lane->operation->sparse->pieces;

    if (lane->piece_at != lane->sent)
        lane->piece = next_of_lane(lane, lane->piece + 1);
    lane->piece_at = lane->sent;
    descriptor->piece = lane->piece;
    descriptor->slots = (uint8_t)nf_piece_slots(&pieces->list[lane->piece]);
    return true;
}

/* ---- Contributions. Both writers return the body's length. ---- */

static size_t write_pairs(char *body, struct nf_rows rows, const struct nf_piece *piece,
                          struct nf_geometry geometry, uint32_t index)
{
    uint64_t first = piece->own.first + (uint64_t)index * geometry.pairs;
    uint64_t count = nf_min(geometry.pairs, piece->own.end - first);
    uint64_t base = piece->first;

    for (uint64_t i = 0; i < count; i++)
        nf_pair_write(&geometry, body + i * geometry.pair_size, rows.indices[first + i] - base,
                      rows.values + (first + i) * geometry.value_size);
    return count * geometry.pair_size;
}

static size_t write_array(char *body, struct nf_rows rows, const struct nf_piece *piece,
                          struct nf_geometry geometry, struct nf_fragment fragment)
{
    uint64_t skipped = (uint64_t)fragment.index * geometry.places;
    uint64_t base = piece->first + skipped;
    size_t places = nf_geometry_places(&geometry, fragment.index);
    size_t size = geometry.value_size;

    if (fragment.form == NF_FULL) {
        memcpy(body, rows.values + (piece->own.first + skipped) * size, places * size);
        return places * size;
    }
    char *values = body + nf_bits_size(places);
    uint64_t end = piece->own.end;
    memset(body, 0, nf_bits_size(places) + places * size);
    for (uint64_t i = nf_rows_find(&rows, piece->own.first, end, base);
         i < end && rows.indices[i] - base < places; i++) {
        uint64_t place = rows.indices[i] - base;

        nf_bits_set(body, place);
        nf_field_copy(values + place * size, rows.values + i * size, (uint32_t)size);
    }
    return nf_bits_size(places) + places * size;
}

static void pack(const struct nf_lane *lane, const struct nf_block *block,
                 struct nf_packet_buffer *packet)
{
    const struct nf_sparse *sparse = block->operation->sparse;
    const struct nf_piece *piece = &sparse->pieces.list[block->descriptor.piece];
    struct nf_geometry geometry = nf_piece_geometry(&sparse->pieces, piece);
    struct nf_filling filling =
        nf_fragment_choose(&geometry, block->descriptor.slots, nf_span_size(piece->own));
    struct nf_fragment fragment = {piece->span, block->descriptor.slots, block->descriptor.index,
                                   (uint8_t)filling.form};
    char *body = packet->scratch + sizeof fragment;

    (void)lane;
    packet->header.op = geometry.value_size > 0 ? NF_OP_PAIRS : NF_OP_INDICES;
    if (fragment.index >= filling.fragments)
        return;
    size_t length = fragment.form == NF_PAIRS
                        ? write_pairs(body, sparse->rows, piece, geometry, fragment.index)
                        : write_array(body, sparse->rows, piece, geometry, fragment);
    packet->send.payload = memcpy(packet->scratch, &fragment, sizeof fragment);
    packet->send.length = (uint32_t)(sizeof fragment + length);
}

/* ---- Results. The readers return the number of rows. ---- */

static uint32_t read_pairs(struct nf_body body, uint64_t base, uint64_t *indices, char *values)
{
    const struct nf_geometry *geometry = &body.geometry;

    for (size_t i = 0; i < body.entries; i++) {
        const char *pair = body.bytes + i * geometry->pair_size;

        indices[i] = base + nf_pair_key(geometry, pair);
        nf_field_copy(values + i * geometry->value_size, pair + geometry->key_size,
                      geometry->value_size);
    }
    return body.entries;
}

static uint32_t read_run(const char *run, uint32_t count, size_t size, uint64_t base,
                         uint64_t *indices, char *values)
{
    for (uint64_t i = 0; i < count; i++)
        indices[i] = base + i;
    memcpy(values, run, count * size);
    return count;
}

static uint32_t read_array(struct nf_body body, uint64_t base, uint64_t *indices, char *values)
{
    const char *array = body.bytes + nf_bits_size(body.entries);
    size_t size = body.geometry.value_size;
    uint32_t count = 0;

    base += (uint64_t)body.fragment.index * body.geometry.places;
    if (body.fragment.form == NF_FULL)
        return read_run(body.bytes, body.entries, size, base, indices, values);
    for (uint32_t first = 0; first < body.entries; first += 64) {
        uint64_t word = nf_bits_word(body.bytes, body.entries, first);

        if (word == UINT64_MAX) {
            count += read_run(array + first * size, 64, size, base + first, indices + count,
                              values + count * size);
            continue;
        }
        for (; word; word &= word - 1, count++) {
            size_t place = first + (size_t)__builtin_ctzll(word);

            indices[count] = base + place;
            nf_field_copy(values + count * size, array + place * size, (uint32_t)size);
        }
    }
    return count;
}

/* Returns where a slot's rows wait, within its block's part of the output. */
static uint64_t waiting_place(const struct nf_geometry *geometry, enum nf_form form, uint64_t index)
{
    return index * (form == NF_PAIRS ? geometry->pairs : geometry->places);
}

/* Moves the rows that have waited up behind those that are in place. */
static void close_gaps(struct nf_sparse *sparse)
{
    const netfold_sparse *result = sparse->result;
    size_t size = sparse->pieces.value_size;

    for (; sparse->arrived[sparse->next_slot] > 0; sparse->next_slot++) {
        const struct nf_piece *piece = &sparse->pieces.list[sparse->next_piece];
        struct nf_geometry geometry = nf_piece_geometry(&sparse->pieces, piece);
        uint64_t rows = sparse->arrived[sparse->next_slot] - 1;
        uint64_t from =
            piece->rows_before + waiting_place(&geometry, sparse->forms[sparse->next_piece] - 1,
                                               sparse->next_slot - piece->slots_before);

        if (rows > 0 && from != sparse->found) {
            memmove(result->indices + sparse->found, result->indices + from,
                    rows * sizeof(uint64_t));
            memmove((char *)result->values + sparse->found * size,
                    (char *)result->values + from * size, rows * size);
        }
        sparse->found += rows;
        if (sparse->next_slot + 1 == piece[1].slots_before) {
            sparse->next_piece++;
            sparse->found_before = sparse->found;
        }
    }
}

static void discard_partial(const struct nf_block *block)
{
    struct nf_sparse *sparse = block->operation->sparse;
    uint64_t piece = block->descriptor.piece;
    const struct nf_piece *own = &sparse->pieces.list[piece];

    memset(sparse->arrived + own->slots_before, 0, nf_piece_slots(own) * sizeof *sparse->arrived);
    sparse->forms[piece] = 0;
    if (piece == sparse->next_piece) {
        sparse->next_slot = own->slots_before;
        sparse->found = sparse->found_before;
    }
}

static void store(const struct nf_lane *lane, struct nf_sparse *sparse,
                  const struct nf_piece *piece, const struct nf_body *body)
{
    uint64_t slot = piece->slots_before + body->fragment.index;
    bool is_next = slot == sparse->next_slot;
    uint64_t place = is_next
                         ? sparse->found
                         : piece->rows_before + waiting_place(&body->geometry, body->fragment.form,
                                                              body->fragment.index);
    char *values = (char *)sparse->result->values + place * body->geometry.value_size;
    uint32_t rows = (body->fragment.form == NF_PAIRS ? read_pairs : read_array)(
        *body, piece->first, sparse->result->indices + place, values);

    if (sparse->op == NETFOLD_AVG && body->geometry.value_size > 0)
        nf_kernels_fastest()->of[sparse->rows.type].divide(values, rows, lane->plan->ranks);
    sparse->found += is_next ? rows : 0;
    sparse->arrived[slot] = 1 + (is_next ? 0 : rows);
}

static bool answers(const struct nf_block *block, const struct nf_piece *piece,
                    const struct nf_body *body)
{
    const struct nf_sparse *sparse = block->operation->sparse;
    const struct nf_fragment *fragment = &body->fragment;
    uint8_t known = sparse->forms[block->descriptor.piece];
    uint64_t end = waiting_place(&body->geometry, fragment->form, fragment->index) + body->entries;

    return fragment->span == piece->span && fragment->slots == block->descriptor.slots &&
           fragment->index == block->descriptor.index && (!known || known == fragment->form + 1) &&
           body->geometry.value_size == sparse->pieces.value_size &&
           (body->entries == 0 || end <= nf_piece_room(piece));
}

static bool unpack(const struct nf_lane *lane, const struct nf_block *block,
                   const struct nf_packet *result)
{
    struct nf_sparse *sparse = block->operation->sparse;
    const struct nf_piece *piece = &sparse->pieces.list[block->descriptor.piece];
    struct nf_body body = {0};

    /* After a failover, the ranks that hold a result get it bare. That is no empty slot. */
    if (result->header.flags & NF_UNWANTED)
        return false;
    if (result->length > 0 &&
        !(nf_body_parse(&body, result, lane->plan->block) && answers(block, piece, &body)))
        return false;
    if (body.entries > 0) {
        sparse->forms[block->descriptor.piece] = body.fragment.form + 1;
        store(lane, sparse, piece, &body);
    } else {
        sparse->arrived[piece->slots_before + block->descriptor.index] = 1;
    }
    close_gaps(sparse);
    return true;
}

const struct nf_payload_format nf_format_sparse = {
    .begin = begin,
    .workspace_use = workspace_use,
    .peek = peek,
    .pack = pack,
    .unpack = unpack,
    .multi_slot = true,
    .discard_partial = discard_partial,
};
