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
    uint64_t first; /* index */
    uint64_t span;
    uint64_t bound;     /* the rows that all ranks together have in it, counting repeats */
    struct nf_span own; /* this rank's, as places in its rows */
    /* Once it is a block, what all the earlier ones take together: */
    uint64_t slots_before;
    uint64_t rows_before; /* at most */
};

struct nf_pieces {
    uint32_t block;
    uint32_t value_size;
    uint32_t slots_max;    /* for one block */
    struct nf_piece *list; /* for free(). One more at the end holds the totals */
    uint64_t count;
};

/* Starts with the whole vector. False without memory. */
bool nf_pieces_start(struct nf_pieces *pieces, const struct nf_rows *rows, uint64_t length);

/* Takes each piece's sum. Returns whether all now fit a block. */
bool nf_pieces_learn(struct nf_pieces *pieces, const uint64_t *sums);

/* Cuts up those that do not. False without memory. */
bool nf_pieces_refine(struct nf_pieces *pieces, const struct nf_rows *rows);

/* Joins neighbours into blocks, and works out the totals. */
void nf_pieces_settle(struct nf_pieces *pieces);

static inline struct nf_geometry nf_piece_geometry(const struct nf_pieces *pieces,
                                                   const struct nf_piece *piece)
{
    return nf_geometry_of(pieces->block, pieces->value_size, piece->span);
}

/* These two are for a settled piece. */
static inline uint32_t nf_piece_slots(const struct nf_piece *piece)
{
    return (uint32_t)(piece[1].slots_before - piece->slots_before);
}

static inline uint64_t nf_piece_room(const struct nf_piece *piece)
{
    return piece[1].rows_before - piece->rows_before;
}

#endif
