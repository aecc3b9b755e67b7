/* Column 0 is the level, and each tree's column is its rate over its job's ceiling. Job j has rows
 * 2j, which keeps it at the level, and 2j + 1, which keeps it where it was frozen. */
#include "planning/planner/master.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define OVERLOAD 1e-9
#define NEGLIGIBLE 1e-9
#define RATE_MIN 1e-9 /* The least rate of a tree, in bits a second. */
#define ROWS_A_ROUND 48
#define COLUMN_MAX 2 /* This keeps the LP bounded while capacity rows are missing. */

static double coefficient(const struct nf_master *master, const struct nf_tree *tree,
                          const struct nf_use *use)
{
    return use->amount * tree->task->ceiling / master->problem->capacities[use->resource];
}

void nf_master_add(struct nf_master *master, const struct nf_tree *tree)
{
    NF_PUSH(&master->arena, master->stripes, (struct nf_stripe){tree});
    nf_lp_add_column(master->lp, 0, COLUMN_MAX);
    nf_lp_enter(master->lp, 2 * tree->task->number, 1);
    nf_lp_enter(master->lp, 2 * tree->task->number + 1, 1);
    for (const struct nf_use *use = tree->uses.at; use < tree->uses.at + tree->uses.count; use++) {
        if (master->rows[use->resource])
            nf_lp_enter(master->lp, master->rows[use->resource], coefficient(master, tree, use));
    }
}

void nf_master_open(struct nf_master *master, struct nf_problem *problem, const nf_stripes *trees)
{
    const struct nf_task *tasks = problem->tasks;

    *master = (struct nf_master){.problem = problem, .lp = nf_lp_create(), .unit = INFINITY};
    master->rows = NF_NEW(&master->arena, uint32_t, problem->resources);
    master->loads = NF_NEW(&master->arena, double, problem->resources);
    master->frozen = NF_NEW(&master->arena, double, problem->task_count);
    for (uint32_t i = 0; i < problem->task_count; i++) {
        master->unit = fmin(master->unit, tasks[i].ceiling / tasks[i].job->weight);
        nf_lp_add_row(master->lp, 0, NF_LP_UNBOUNDED);
        nf_lp_add_row(master->lp, 0, NF_LP_UNBOUNDED);
    }
    nf_lp_add_column(master->lp, 1, NF_LP_UNBOUNDED);
    for (uint32_t i = 0; i < problem->task_count; i++)
        nf_lp_enter(master->lp, 2 * i, -tasks[i].job->weight * master->unit / tasks[i].ceiling);
    for (uint32_t i = 0; i < trees->count; i++)
        nf_master_add(master, trees->at[i].tree);
}

void nf_master_close(struct nf_master *master)
{
    nf_lp_destroy(master->lp);
    nf_arena_free(&master->arena);
}

void nf_master_allow(struct nf_master *master, uint32_t stripe, bool allowed)
{
    nf_lp_set_column_upper(master->lp, 1 + stripe, allowed ? COLUMN_MAX : 0);
}

void nf_master_forget(struct nf_master *master)
{
    struct nf_arena arena = {0};
    nf_stripes *stripes = &master->stripes;
    nf_numbers columns = {0};

    for (uint32_t i = 0; i < stripes->count; i++) {
        if (stripes->at[i].rate == 0 && i < stripes->count / 2)
            NF_PUSH(&arena, columns, 1 + i);
        else
            stripes->at[i - columns.count] = stripes->at[i];
    }
    stripes->count -= columns.count;
    nf_lp_remove_columns(master->lp, &columns);
    nf_arena_free(&arena);
}

/* ---- One level ---- */

static int by_resource(const void *key, const void *use)
{
    uint32_t a = *(const uint32_t *)key;
    uint32_t b = ((const struct nf_use *)use)->resource;

    return (a > b) - (a < b);
}

static int by_falling_amount(const void *first, const void *second)
{
    const struct nf_use *a = first;
    const struct nf_use *b = second;

    if (a->amount != b->amount)
        return a->amount < b->amount ? 1 : -1;
    /* Neighbouring resources have similar rows, so ties are shuffled. */
    return nf_mix(a->resource) < nf_mix(b->resource) ? -1 : 1;
}

static void add_row(struct nf_master *master, uint32_t resource)
{
    master->rows[resource] = nf_lp_add_row(master->lp, -NF_LP_UNBOUNDED, 1);
    NF_PUSH(&master->arena, master->limited, resource);
    for (uint32_t i = 0; i < master->stripes.count; i++) {
        const struct nf_tree *tree = master->stripes.at[i].tree;
        const struct nf_use *use =
            bsearch(&resource, tree->uses.at, tree->uses.count, sizeof *use, by_resource);

        if (use)
            nf_lp_enter(master->lp, 1 + i, coefficient(master, tree, use));
    }
}

static bool limit_overloaded(struct nf_master *master)
{
    const struct nf_problem *problem = master->problem;
    struct nf_arena arena = {0};
    nf_uses overloaded = {0};

    for (uint32_t i = 0; i < problem->resources; i++) {
        if (!master->rows[i] && master->loads[i] > problem->capacities[i] * (1 + OVERLOAD))
            NF_PUSH(&arena, overloaded,
                    (struct nf_use){i, master->loads[i] / problem->capacities[i]});
    }
    if (overloaded.count > 0)
        qsort(overloaded.at, overloaded.count, sizeof *overloaded.at, by_falling_amount);
    for (uint32_t i = 0; i < nf_min(overloaded.count, ROWS_A_ROUND); i++)
        add_row(master, overloaded.at[i].resource);
    master->problem->steps += problem->resources + 100 * (uint64_t)overloaded.count;
    nf_arena_free(&arena);
    return overloaded.count > 0;
}

static void read_rates(struct nf_master *master)
{
    memset(master->loads, 0, master->problem->resources * sizeof *master->loads);
    master->level = nf_lp_value(master->lp, 0) * master->unit;
    for (uint32_t i = 0; i < master->stripes.count; i++) {
        struct nf_stripe *stripe = &master->stripes.at[i];
        double value = nf_lp_value(master->lp, 1 + i);
        const struct nf_task *task = stripe->tree->task;
        double frozen = master->frozen[task->number];
        double negligible = NEGLIGIBLE * (frozen >= 0 ? frozen : master->level * task->job->weight);

        stripe->rate = value * task->ceiling;
        stripe->rate = stripe->rate > negligible ? stripe->rate : 0;
        if (stripe->rate > 0) {
            nf_uses_add(&stripe->tree->uses, stripe->rate, master->loads);
            master->problem->steps += stripe->tree->uses.count;
        }
    }
}

/* If the LP fails, the last rates stand. */
static bool raise_level(struct nf_master *master)
{
    do {
        if (!nf_lp_solve(master->lp, &master->problem->steps))
            return false;
        read_rates(master);
    } while (limit_overloaded(master));
    return true;
}

/* Freezes the jobs whose rows limit the level, and returns how many they were. */
static uint32_t freeze(struct nf_master *master)
{
    const struct nf_problem *problem = master->problem;
    uint32_t count = 0;

    for (uint32_t i = 0; i < problem->task_count; i++) {
        const struct nf_task *task = &problem->tasks[i];
        double pull =
            nf_lp_price(master->lp, 2 * i) * task->job->weight * master->unit / task->ceiling;

        if (master->frozen[i] >= 0 || pull < 1e-7)
            continue;
        master->frozen[i] = master->level * task->job->weight;
        nf_lp_set_row_lower(master->lp, 2 * i, -NF_LP_UNBOUNDED);
        nf_lp_set_row_lower(master->lp, 2 * i + 1, master->frozen[i] * (1 - 1e-8) / task->ceiling);
        count++;
    }
    return count;
}

/* The level is measured in a unit that suits the jobs still rising. Otherwise the LP would round it
 * to 0. */
static void rescale(struct nf_master *master)
{
    const struct nf_task *tasks = master->problem->tasks;
    uint32_t count = master->problem->task_count;
    double unit = INFINITY;

    for (uint32_t i = 0; i < count; i++)
        unit = master->frozen[i] < 0 ? fmin(unit, tasks[i].ceiling / tasks[i].job->weight) : unit;
    if (unit == INFINITY || unit == master->unit)
        return;
    master->unit = unit;
    for (uint32_t i = 0; i < count; i++)
        nf_lp_change(master->lp, 2 * i, 0,
                     master->frozen[i] < 0 ? -tasks[i].job->weight * unit / tasks[i].ceiling : -1);
}

void nf_master_solve(struct nf_master *master, nf_tree_generator *generator, void *context)
{
    uint32_t rising = master->problem->task_count;

    for (uint32_t i = 0; i < rising; i++) {
        master->frozen[i] = -1;
        nf_lp_set_row_lower(master->lp, 2 * i, 0);
        nf_lp_set_row_lower(master->lp, 2 * i + 1, 0);
    }
    rescale(master);
    while (rising > 0 && raise_level(master)) {
        if (generator && generator(master, context))
            continue;
        uint32_t count = freeze(master);
        rising -= count > 0 ? count : rising;
        if (rising > 0)
            rescale(master);
    }
    double excess = fmax(nf_fullness(master->problem, master->loads), 1);
    for (uint32_t i = 0; i < master->stripes.count; i++)
        master->stripes.at[i].rate /= excess;
}

void nf_master_prices(const struct nf_master *master, double *prices)
{
    const nf_numbers *limited = &master->limited;
    double total = 0;

    memset(prices, 0, master->problem->resources * sizeof *prices);
    for (uint32_t i = 0; i < limited->count; i++)
        total += nf_lp_price(master->lp, master->rows[limited->at[i]]);
    for (uint32_t i = 0; total > 0 && i < limited->count; i++)
        prices[limited->at[i]] = nf_lp_price(master->lp, master->rows[limited->at[i]]) / total /
                                 master->problem->capacities[limited->at[i]];
}

/* A job whose rate is lost in the LP's rounding still gets a tree. */
nf_stripes nf_master_solution(const struct nf_master *master)
{
    struct nf_arena arena = {0};
    bool *served = NF_NEW(&arena, bool, master->problem->task_count);
    nf_stripes solution = {0};

    for (uint32_t i = 0, count = master->stripes.count; i < 2 * count; i++) {
        struct nf_stripe stripe = master->stripes.at[i < count ? i : i - count];

        if (i < count ? stripe.rate == 0 : served[stripe.tree->task->number])
            continue;
        stripe.rate = fmax(stripe.rate, RATE_MIN);
        served[stripe.tree->task->number] = true;
        NF_PUSH(&master->problem->arena, solution, stripe);
    }
    nf_arena_free(&arena);
    return solution;
}
