/* Where a node folds a sparse block: an array if the block's slots could hold one, and otherwise a
 * hash table with a spill buffer.
 *
 * The hash keeps the keys' order, and so does the spill buffer, which takes the pairs whose cell
 * has another key. So the result is one merge of the two, and needs no sorting. */
#ifndef NF_PROTO_SPARSE_TABLE_H
#define NF_PROTO_SPARSE_TABLE_H

#include "proto/fragment.h"
#include "reduce/kernels.h"

struct nf_table_counts {
    uint32_t received; /* Both count pairs. */
    uint32_t spilled;
};

/* This is only a view. All that changes is in `memory` and `counts`. */
struct nf_table {
    struct nf_geometry geometry;
    uint32_t slots;
    uint32_t block;
    unsigned type;
    const struct nf_kernels *kernels;
    char *memory; /* Two blocks for each slot. */
    struct nf_table_counts *counts;
};

void nf_table_clear(const struct nf_table *table);

/* Adds a body that has the table's geometry. If the slots could not hold the result, it returns
 * false and changes nothing. */
bool nf_table_add(const struct nf_table *table, const struct nf_body *body);

/* Writes each slot's body and its length, in the form that it returns. */
struct nf_filling nf_table_finish(const struct nf_table *table, char *const bodies[],
                                  uint32_t lengths[]);

#endif
