/* A mixed-integer program that minimises, on COIN-OR Cbc. */
#ifndef NF_PLANNING_OPTICS_MIP_H
#define NF_PLANNING_OPTICS_MIP_H

#include "util/arena.h"

#define NF_MIP_UNBOUNDED 1e30

/* A zeroed program is empty. The caller frees its arena. */
struct nf_mip {
    struct nf_arena arena;
    NF_LIST(struct nf_mip_column) columns;
    NF_LIST(struct nf_mip_row) rows;
    NF_LIST(struct nf_mip_entry) entries;

    double *values; /* Each column's value in the best solution found. */
    double cost;
    double bound; /* A proven lower bound on the cost. */
};

/* These two return the number of the new column or row. A column's lower bound is 0. */
uint32_t nf_mip_column(struct nf_mip *mip, double cost, double upper, bool integer);
uint32_t nf_mip_row(struct nf_mip *mip, double lower, double upper);

void nf_mip_limit(struct nf_mip *mip, uint32_t column, double lower, double upper);

/* Sets a coefficient. Call it at most once for each pair of a row and a column. */
void nf_mip_enter(struct nf_mip *mip, uint32_t row, uint32_t column, double value);

/* If an earlier call found a solution, this looks only for one whose cost is at least 0.5 lower. */
bool nf_mip_solve(struct nf_mip *mip, nf_time time_limit, struct nf_error *error);

#endif
