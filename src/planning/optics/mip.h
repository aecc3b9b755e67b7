/* A mixed-integer program that minimises, on COIN-OR Cbc. */
#ifndef NF_PLANNING_OPTICS_MIP_H
#define NF_PLANNING_OPTICS_MIP_H

#include "util/arena.h"

#define NF_MIP_UNBOUNDED 1e30

/* Zero is an empty one. The caller frees its arena. */
struct nf_mip {
    struct nf_arena arena;
    NF_LIST(struct nf_mip_column) columns;
    NF_LIST(struct nf_mip_row) rows;
    NF_LIST(struct nf_mip_entry) entries;

    double *values; /* of the best solution found */
    double cost;
    double bound; /* below which there is none */
};

/* Both return its number. A column's least value is 0. */
uint32_t nf_mip_column(struct nf_mip *mip, double cost, double upper, bool integer);
uint32_t nf_mip_row(struct nf_mip *mip, double lower, double upper);

void nf_mip_limit(struct nf_mip *mip, uint32_t column, double lower, double upper);

/* At most once for each row and column. */
void nf_mip_enter(struct nf_mip *mip, uint32_t row, uint32_t column, double value);

/* With a solution from an earlier call, it looks only for one that costs at least a half less. */
bool nf_mip_solve(struct nf_mip *mip, nf_time time_limit, struct nf_error *error);

#endif
