#include "planning/planner/lp.h"

#include "util/library.h"

#include <Clp_C_Interface.h>
#include <math.h>

#define TOLERANCE 1e-9
/* clang-format off */
#define FUNCTIONS(X)                                                                              \
    X(Clp_newModel) X(Clp_deleteModel) X(Clp_setLogLevel) X(Clp_scaling) X(Clp_resize)            \
    X(Clp_setPrimalTolerance) X(Clp_setDualTolerance) X(Clp_addRows) X(Clp_addColumns)            \
    X(Clp_deleteColumns) X(Clp_modifyCoefficient) X(Clp_chgRowLower) X(Clp_chgColumnUpper)        \
    X(Clp_primal) X(Clp_dual) X(Clp_initialSolve) X(Clp_status) X(Clp_numberIterations)           \
    X(Clp_getNumElements) X(Clp_getColSolution) X(Clp_getRowPrice)
/* clang-format on */

static struct {
    FUNCTIONS(NF_LIBRARY_FIELD)
} clp;

static const struct nf_packages packages = {.debian = "coinor-libclp1", .rhel = "coin-or-Clp"};

typedef NF_LIST(double) doubles;

/* Clp copies its matrix at each addition, so rows or columns wait here, and go in together. */
struct batch {
    bool of_rows;
    doubles lowers;
    doubles uppers;
    doubles costs;
    NF_LIST(CoinBigIndex) starts;
    NF_LIST(int) others;
    doubles values;
};

struct nf_lp {
    struct nf_arena arena;
    Clp_Simplex *model;
    struct batch batch;
    doubles row_lowers;
    doubles column_uppers;
    bool solved;
    bool widened; /* A column was added since the last solve. */
};

bool nf_lp_load(struct nf_error *error)
{
    return nf_library_load(NF_CLP_LIBRARY, packages,
                           (const char *[]){FUNCTIONS(NF_LIBRARY_NAME) NULL}, &clp, error);
}

struct nf_lp *nf_lp_create(void)
{
    struct nf_arena arena = {0};
    struct nf_lp *lp = NF_NEW(&arena, struct nf_lp, 1);

    lp->arena = arena;
    lp->model = clp.Clp_newModel();
    clp.Clp_setLogLevel(lp->model, 0);
    clp.Clp_scaling(lp->model, 0);
    clp.Clp_setPrimalTolerance(lp->model, TOLERANCE);
    clp.Clp_setDualTolerance(lp->model, TOLERANCE);
    clp.Clp_resize(lp->model, 0, 0);
    return lp;
}

void nf_lp_destroy(struct nf_lp *lp)
{
    struct nf_arena arena = lp->arena;

    clp.Clp_deleteModel(lp->model);
    nf_arena_free(&arena);
}

static void flush(struct nf_lp *lp)
{
    struct batch *batch = &lp->batch;
    int count = (int)batch->starts.count;

    if (count == 0)
        return;
    NF_PUSH(&lp->arena, batch->starts, (CoinBigIndex)batch->values.count);
    nf_lp_enter(lp, 0, 0); /* This ensures that Clp never gets a NULL array. */
    if (batch->of_rows)
        clp.Clp_addRows(lp->model, count, batch->lowers.at, batch->uppers.at, batch->starts.at,
                        batch->others.at, batch->values.at);
    else
        clp.Clp_addColumns(lp->model, count, batch->lowers.at, batch->uppers.at, batch->costs.at,
                           batch->starts.at, batch->others.at, batch->values.at);
    batch->lowers.count = batch->uppers.count = batch->costs.count = 0;
    batch->starts.count = batch->others.count = batch->values.count = 0;
}

static void begin(struct nf_lp *lp, bool row, double lower, double upper, double cost)
{
    struct batch *batch = &lp->batch;

    if (batch->of_rows != row)
        flush(lp);
    batch->of_rows = row;
    NF_PUSH(&lp->arena, batch->lowers, lower);
    NF_PUSH(&lp->arena, batch->uppers, upper);
    NF_PUSH(&lp->arena, batch->costs, cost);
    NF_PUSH(&lp->arena, batch->starts, (CoinBigIndex)batch->values.count);
}

uint32_t nf_lp_add_row(struct nf_lp *lp, double lower, double upper)
{
    begin(lp, true, lower, upper, 0);
    NF_PUSH(&lp->arena, lp->row_lowers, lower);
    return lp->row_lowers.count - 1;
}

uint32_t nf_lp_add_column(struct nf_lp *lp, double gain, double upper)
{
    begin(lp, false, 0, upper, -gain);
    NF_PUSH(&lp->arena, lp->column_uppers, upper);
    lp->widened = true;
    return lp->column_uppers.count - 1;
}

void nf_lp_enter(struct nf_lp *lp, uint32_t other, double value)
{
    NF_PUSH(&lp->arena, lp->batch.others, (int)other);
    NF_PUSH(&lp->arena, lp->batch.values, value);
}

void nf_lp_change(struct nf_lp *lp, uint32_t row, uint32_t column, double value)
{
    flush(lp);
    clp.Clp_modifyCoefficient(lp->model, (int)row, (int)column, value, true);
}

void nf_lp_set_row_lower(struct nf_lp *lp, uint32_t row, double lower)
{
    lp->row_lowers.at[row] = lower;
}

void nf_lp_set_column_upper(struct nf_lp *lp, uint32_t column, double upper)
{
    lp->column_uppers.at[column] = upper;
}

void nf_lp_remove_columns(struct nf_lp *lp, const nf_numbers *columns)
{
    uint32_t kept = 0;

    flush(lp);
    clp.Clp_deleteColumns(lp->model, (int)columns->count, (const int *)columns->at);
    for (uint32_t i = 0; i < lp->column_uppers.count; i++) {
        if (i - kept == columns->count || columns->at[i - kept] != i)
            lp->column_uppers.at[kept++] = lp->column_uppers.at[i];
    }
    lp->column_uppers.count = kept;
}

/* New columns keep the last solution primal feasible, and new rows keep it dual feasible. That
 * decides which simplex method is used. */
bool nf_lp_solve(struct nf_lp *lp, uint64_t *steps)
{
    flush(lp);
    clp.Clp_chgRowLower(lp->model, lp->row_lowers.at);
    clp.Clp_chgColumnUpper(lp->model, lp->column_uppers.at);
    if (lp->solved)
        (lp->widened ? clp.Clp_primal : clp.Clp_dual)(lp->model, 0);
    if (!lp->solved || clp.Clp_status(lp->model) != 0)
        clp.Clp_initialSolve(lp->model);
    lp->solved = true;
    lp->widened = false;
    *steps += 50000 + (40 + 2 * (uint64_t)clp.Clp_numberIterations(lp->model)) *
                          (uint64_t)clp.Clp_getNumElements(lp->model);
    return clp.Clp_status(lp->model) == 0;
}

double nf_lp_value(const struct nf_lp *lp, uint32_t column)
{
    return fmax(clp.Clp_getColSolution(lp->model)[column], 0);
}

double nf_lp_price(const struct nf_lp *lp, uint32_t row)
{
    return fabs(clp.Clp_getRowPrice(lp->model)[row]);
}
