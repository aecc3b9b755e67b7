/* A linear program that grows between solves, on COIN-OR Clp. It maximises. */
#ifndef NF_PLANNING_PLANNER_LP_H
#define NF_PLANNING_PLANNER_LP_H

#include "util/arena.h"

#define NF_LP_UNBOUNDED 1e30

struct nf_lp;

/* This must succeed before the first program is created. */
bool nf_lp_load(struct nf_error *error);

struct nf_lp *nf_lp_create(void);
void nf_lp_destroy(struct nf_lp *lp);

/* These two return the number of the new row or column. A column's lower bound is 0. */
uint32_t nf_lp_add_row(struct nf_lp *lp, double lower, double upper);
uint32_t nf_lp_add_column(struct nf_lp *lp, double gain, double upper);

/* Sets a coefficient of the row or column that was added last. `other` is the coefficient's column
 * or row. */
void nf_lp_enter(struct nf_lp *lp, uint32_t other, double value);

void nf_lp_change(struct nf_lp *lp, uint32_t row, uint32_t column, double value);
void nf_lp_set_row_lower(struct nf_lp *lp, uint32_t row, double lower);
void nf_lp_set_column_upper(struct nf_lp *lp, uint32_t column, double upper);

/* The later columns are renumbered to close the gaps. */
void nf_lp_remove_columns(struct nf_lp *lp, const nf_numbers *columns);

/* Starts from the last solution, and adds its work to `steps`. Returns false if it finds no
 * optimum. */
bool nf_lp_solve(struct nf_lp *lp, uint64_t *steps);

double nf_lp_value(const struct nf_lp *lp, uint32_t column);

/* Returns the row's dual price: the gain from loosening it by one. */
double nf_lp_price(const struct nf_lp *lp, uint32_t row);

#endif
