#include "proto/pieces.h"

#include <stdlib.h>

/* The first cut makes at least this many parts. Their counts fit one packet. */
#define FIRST_PARTS 64
#define PARTS_MIN 16
/* With this many packets for each short span, 16-bit keys save more than further blocks cost. */
#define PACKETS_FOR_SHORT_KEYS 4

static uint64_t slots_for(const struct nf_pieces *pieces, const struct nf_piece *piece)
{
    struct nf_geometry geometry = nf_piece_geometry(pieces, piece);

    return nf_geometry_slots(&geometry, piece->bound);
}

static bool fits(const struct nf_pieces *pieces, const struct nf_piece *piece)
{
    uint64_t slots = slots_for(pieces, piece);

    return slots <= pieces->slots_max &&
           (piece->span <= NF_SHORT_SPAN ||
            slots <= PACKETS_FOR_SHORT_KEYS * nf_divide_up(piece->span, NF_SHORT_SPAN));
}

/* Returns the span of a piece's parts. It is a power of two, so that parts can join into exactly a
 * short span. */
static uint64_t part_span(const struct nf_pieces *pieces, const struct nf_piece *piece)
{
    bool known = piece->bound > 0;

    if (known && fits(pieces, piece))
        return piece->span;
    uint64_t parts =
        known ? nf_max(2 * slots_for(pieces, piece) / pieces->slots_max, PARTS_MIN) : FIRST_PARTS;
    return nf_power_below(nf_max(piece->span / parts, 1));
}

/* Returns the end of the parts. */
static struct nf_piece *cut(struct nf_piece rest, uint64_t span, const struct nf_rows *rows,
                            struct nf_piece *parts)
{
    while (rest.span > 0) {
        struct nf_piece part = {.first = rest.first, .span = nf_min(span, rest.span)};

        rest.first += part.span;
        rest.span -= part.span;
        part.own.first = rest.own.first;
        part.own.end = rest.own.first =
            nf_rows_find(rows, rest.own.first, rest.own.end, rest.first);
        *parts++ = part;
    }
    return parts;
}

bool nf_pieces_refine(struct nf_pieces *pieces, const struct nf_rows *rows)
{
    uint64_t count = 0;

    for (uint64_t i = 0; i < pieces->count; i++)
        count += nf_divide_up(pieces->list[i].span, part_span(pieces, &pieces->list[i]));
    struct nf_piece *list = calloc(count + 1, sizeof *list);
    if (!list)
        return false;
    struct nf_piece *end = list;
    for (uint64_t i = 0; i < pieces->count; i++)
        end = cut(pieces->list[i], part_span(pieces, &pieces->list[i]), rows, end);
    free(pieces->list);
    pieces->list = list;
    pieces->count = count;
    return true;
}

bool nf_pieces_start(struct nf_pieces *pieces, const struct nf_rows *rows, uint64_t length)
{
    pieces->list = malloc(sizeof *pieces->list);
    if (!pieces->list)
        return false;
    pieces->count = 1;
    *pieces->list = (struct nf_piece){.span = length, .own = {0, rows->count}};
    return nf_pieces_refine(pieces, rows);
}

bool nf_pieces_learn(struct nf_pieces *pieces, const uint64_t *sums)
{
    uint64_t kept = 0;
    bool all_fit = true;

    for (uint64_t i = 0; i < pieces->count; i++) {
        struct nf_piece *piece = &pieces->list[kept];

        *piece = pieces->list[i];
        piece->bound = nf_max(sums[i], nf_span_size(piece->own));
        kept += piece->bound > 0;
        all_fit &= fits(pieces, piece);
    }
    pieces->count = kept;
    return all_fit;
}

static void join(struct nf_pieces *pieces)
{
    uint64_t last = 0;

    for (uint64_t i = 1; i < pieces->count; i++) {
        const struct nf_piece *next = &pieces->list[i];
        struct nf_piece both = pieces->list[last];

        both.span = next->first + next->span - both.first;
        both.bound += next->bound;
        both.own.end = next->own.end;
        if (fits(pieces, &both))
            pieces->list[last] = both;
        else
            pieces->list[++last] = *next;
    }
    pieces->count = nf_min(pieces->count, last + 1);
}

void nf_pieces_settle(struct nf_pieces *pieces)
{
    join(pieces);
    pieces->list->slots_before = pieces->list->rows_before = 0;
    for (struct nf_piece *piece = pieces->list; piece < pieces->list + pieces->count; piece++) {
        struct nf_geometry geometry = nf_piece_geometry(pieces, piece);
        uint32_t slots = (uint32_t)slots_for(pieces, piece);

        piece[1].slots_before = piece->slots_before + slots;
        piece[1].rows_before =
            piece->rows_before +
            (nf_geometry_is_dense(&geometry, slots) ? piece->span : piece->bound);
    }
}
