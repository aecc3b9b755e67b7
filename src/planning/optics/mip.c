#include "planning/optics/mip.h"

#include "base/clock.h"
#include "util/library.h"

#include <stdlib.h>

struct nf_mip_column {
    double cost;
    double lower;
    double upper;
    bool integer;
};

struct nf_mip_row {
    double lower;
    double upper;
};

struct nf_mip_entry {
    uint32_t column; /* This comes first, because entries are sorted by it. */
    uint32_t row;
    double value;
};

uint32_t nf_mip_column(struct nf_mip *mip, double cost, double upper, bool integer)
{
    NF_PUSH(&mip->arena, mip->columns, (struct nf_mip_column){cost, 0, upper, integer});
    return mip->columns.count - 1;
}

void nf_mip_limit(struct nf_mip *mip, uint32_t column, double lower, double upper)
{
    mip->columns.at[column].lower = lower;
    mip->columns.at[column].upper = upper;
}

uint32_t nf_mip_row(struct nf_mip *mip, double lower, double upper)
{
    NF_PUSH(&mip->arena, mip->rows, (struct nf_mip_row){lower, upper});
    return mip->rows.count - 1;
}

void nf_mip_enter(struct nf_mip *mip, uint32_t row, uint32_t column, double value)
{
    NF_PUSH(&mip->arena, mip->entries, (struct nf_mip_entry){column, row, value});
}

#ifdef NF_CBC_LIBRARY
#pragma GCC diagnostic ignored "-Wstrict-prototypes"
#include <Cbc_C_Interface.h>

/* clang-format off */
#define FUNCTIONS(X)                                                                          \
    X(Cbc_newModel) X(Cbc_deleteModel) X(Cbc_loadProblem) X(Cbc_setInteger) X(Cbc_setLogLevel) \
    X(Cbc_setParameter) X(Cbc_setMaximumSeconds) X(Cbc_solve) X(Cbc_isProvenOptimal)           \
    X(Cbc_isSecondsLimitReached) X(Cbc_bestSolution) X(Cbc_getColSolution)                     \
    X(Cbc_getBestPossibleObjValue) X(Cbc_setCutoff)
/* clang-format on */

static struct {
    FUNCTIONS(NF_LIBRARY_FIELD)
} cbc;

static const struct nf_packages packages = {.debian = "coinor-libcbc3", .rhel = "coin-or-Cbc"};

static void load(struct nf_mip *mip, Cbc_Model *model)
{
    struct nf_arena *arena = &mip->arena;
    CoinBigIndex *starts = NF_NEW(arena, CoinBigIndex, mip->columns.count + (size_t)1);
    int *rows = NF_NEW(arena, int, mip->entries.count);
    double *values = NF_NEW(arena, double, mip->entries.count);
    double *costs = NF_NEW(arena, double, mip->columns.count);
    double *lowers = NF_NEW(arena, double, mip->columns.count);
    double *uppers = NF_NEW(arena, double, mip->columns.count);
    double *row_lowers = NF_NEW(arena, double, mip->rows.count);
    double *row_uppers = NF_NEW(arena, double, mip->rows.count);
    uint32_t entry = 0;

    qsort(mip->entries.at, mip->entries.count, sizeof *mip->entries.at, nf_compare_indices);
    for (uint32_t column = 0; column < mip->columns.count; column++) {
        costs[column] = mip->columns.at[column].cost;
        lowers[column] = mip->columns.at[column].lower;
        uppers[column] = mip->columns.at[column].upper;
        for (; entry < mip->entries.count && mip->entries.at[entry].column == column; entry++) {
            rows[entry] = (int)mip->entries.at[entry].row;
            values[entry] = mip->entries.at[entry].value;
        }
        starts[column + 1] = (CoinBigIndex)entry;
    }
    for (uint32_t row = 0; row < mip->rows.count; row++) {
        row_lowers[row] = mip->rows.at[row].lower;
        row_uppers[row] = mip->rows.at[row].upper;
    }
    cbc.Cbc_loadProblem(model, (int)mip->columns.count, (int)mip->rows.count, starts, rows, values,
                        lowers, uppers, costs, row_lowers, row_uppers);
    for (uint32_t column = 0; column < mip->columns.count; column++) {
        if (mip->columns.at[column].integer)
            cbc.Cbc_setInteger(model, (int)column);
    }
}

bool nf_mip_solve(struct nf_mip *mip, nf_time time_limit, struct nf_error *error)
{
    if (!nf_library_load(NF_CBC_LIBRARY, packages,
                         (const char *[]){FUNCTIONS(NF_LIBRARY_NAME) NULL}, &cbc, error))
        return false;
    nf_time deadline = nf_now() + time_limit;
    Cbc_Model *model = cbc.Cbc_newModel();
    load(mip, model);
    cbc.Cbc_setLogLevel(model, 0);
    cbc.Cbc_setParameter(model, "timeMode", "elapsed");
    cbc.Cbc_setMaximumSeconds(model, nf_seconds(time_limit));
    if (mip->values)
        cbc.Cbc_setCutoff(model, mip->cost - 0.5);
    cbc.Cbc_solve(model);

    bool optimal = cbc.Cbc_isProvenOptimal(model);
    const double *values = optimal ? cbc.Cbc_getColSolution(model) : cbc.Cbc_bestSolution(model);
    bool late = cbc.Cbc_isSecondsLimitReached(model);
    if (values) {
        mip->values = nf_arena_copy(&mip->arena, values, mip->columns.count, sizeof *values);
        mip->cost = 0;
        for (uint32_t column = 0; column < mip->columns.count; column++)
            mip->cost += values[column] * mip->columns.at[column].cost;
    }
    /* If Cbc is stopped in its first steps, it may wrongly report that there is no solution. */
    late |= nf_now() >= deadline;
    mip->bound = late && !optimal ? cbc.Cbc_getBestPossibleObjValue(model) : mip->cost;
    cbc.Cbc_deleteModel(model);
    return mip->values ||
           nf_fail(error, NETFOLD_ERR_INVALID,
                   late ? "it found no schedule in time; give a longer --time-limit or --slot"
                        : "no schedule fits its slots");
}

#else
bool nf_mip_solve(struct nf_mip *mip, nf_time time_limit, struct nf_error *error)
{
    (void)mip;
    (void)time_limit;
    return nf_fail(error, NETFOLD_ERR_SYSTEM, "this netfold was built without Cbc");
}
#endif
