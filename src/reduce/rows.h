/* The rows that a rank has of a sparse vector. */
#ifndef NF_REDUCE_ROWS_H
#define NF_REDUCE_ROWS_H

#include "reduce/types.h"

struct nf_rows {
    const uint64_t *indices;
    const char *values;
    uint64_t count;
    uint64_t width; /* The elements in a row. */
    netfold_type type;
    void *copy; /* Holds both arrays if they were copied. The caller frees it. */
};

static inline size_t nf_rows_size(const struct nf_rows *rows)
{
    return rows->width * nf_type_size(rows->type);
}

/* Sorts the indices. If they are not ascending already, it makes a copy, and sums repeated rows in
 * the order in which they were given. Returns false if memory runs out. */
bool nf_rows_coalesce(struct nf_rows *rows);

/* The first place from `low` up to `high` whose index is at least `index`, else `high`. */
uint64_t nf_rows_find(const struct nf_rows *rows, uint64_t low, uint64_t high, uint64_t index);

#endif
