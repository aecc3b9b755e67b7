/* Sparse allreduces for a simulation or a test: thin, dense and clustered, sorted or not, with
 * repeated indices, and with ranks that have none. */
#ifndef NF_TOOLS_SIM_SPARSE_CALL_H
#define NF_TOOLS_SIM_SPARSE_CALL_H

#include "reduce/modes.h"
#include "reduce/rows.h"

struct nf_sparse_call {
    uint64_t salt;
    uint32_t ranks;
    uint64_t length;
    uint64_t width;
    netfold_type type;
    netfold_op op;
    uint64_t most; /* The most rows at one rank. */
    bool coarse;   /* As in struct nf_sample. */
    int levels;    /* The largest code if the call may be quantized, and otherwise 0. */
};

/* Draws the rest from `salt`, `ranks` and `most`, so that the result is exact in these modes. */
void nf_sparse_call_draw(struct nf_sparse_call *call, struct nf_modes modes);

/* Both are false without memory. Free the rows' `copy` either way. */
bool nf_sparse_call_input(const struct nf_sparse_call *call, uint32_t rank, struct nf_rows *rows);
bool nf_sparse_call_result(const struct nf_sparse_call *call, struct nf_rows *rows);

bool nf_sparse_call_matches(const struct nf_rows *expected, const netfold_sparse *result);

#endif
