/* How the ranks agree on the blocks of a sparse vector.
 *
 * They cut it into pieces, and sum how many rows each has in each piece. They cut again where that
 * is too many for a block, drop what is empty, and join what is thin. All ranks see the same sums,
 * so they all end with the same pieces, however the rows cluster. */
#ifndef NF_PROTO_PIECES_H
#define NF_PROTO_PIECES_H

#include "proto/fragment.h"
#include "proto/operation.h"
#include "reduce/rows.h"

struct nf_piece {
    uint64_t first; /* The first index that it covers. */
    uint64_t span;
    uint64_t bound;     /* How many rows all ranks together have in it, counting repeats. */
    struct nf_span own; /* This rank's rows in it, as positions in its list of rows. */
    /* Once the pieces are settled: the slots of all earlier pieces together. */
    uint64_t slots_before;
    uint64_t rows_before; /* The same for the room that their rows need. */
};

struct nf_pieces {
    uint32_t block;
    uint32_t value_size;
    uint32_t slots_max; /* The most slots that one block may take. */
    /* Release it with free(). An extra entry at the end holds the totals. */
    struct nf_piece *list;
    uint64_t count;
};

/* Makes the first cut of the whole vector. Returns false without memory. */
bool nf_pieces_start(struct nf_pieces *pieces, const struct nf_rows *rows, uint64_t length);

/* Takes each piece's sum over the ranks. Returns whether every piece now fits a block. */
bool nf_pieces_learn(struct nf_pieces *pieces, const uint64_t *sums);

/* Cuts up the pieces that do not fit a block. Returns false without memory. */
bool nf_pieces_refine(struct nf_pieces *pieces, const struct nf_rows *rows);

/* Joins neighbours into blocks, and works out the totals. */
void nf_pieces_settle(struct nf_pieces *pieces);

static inline struct nf_geometry nf_piece_geometry(const struct nf_pieces *pieces,
                                                   const struct nf_piece *piece)
{
    return nf_geometry_of(pieces->block, pieces->value_size, piece->span);
}

/* These two functions need nf_pieces_settle() to have run. */
static inline uint32_t nf_piece_slots(const struct nf_piece *piece)
{
    return (uint32_t)(piece[1].slots_before - piece->slots_before);
}

static inline uint64_t nf_piece_room(const struct nf_piece *piece)
{
    return piece[1].rows_before - piece->rows_before;
}

#endif
