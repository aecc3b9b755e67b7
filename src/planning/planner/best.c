/* The algorithm `best` tries simple sets of trees before elaborate ones, and stops as soon as one
 * meets the bound. A later set must be clearly better to replace an earlier one. Finally it packs
 * all the trees that it has seen. */
#include "planning/planner/algorithms.h"
#include "planning/planner/balance.h"
#include "planning/planner/flatten.h"
#include "planning/planner/shorten.h"
#include "planning/planner/thin.h"

#define TIE 1e-7
#define WORTHWHILE 0.002 /* A smaller gain does not justify more trees. */
#define BALANCED_MAX 32  /* The most trees in a balanced set. */
#define INART_FLOWS_MAX 64
#define BASELINE_FLOWS_MAX 4096

/* A step is about a nanosecond. */
#define BALANCE_STEPS 20000000U
#define BALANCE_STEPS_PER_PARTICIPANT 300000U
#define HASTE 4 /* A hasty search does this many times less work. */
#define SHORTENING                                                                 \
    2 /* Shortening the round trips may take this many times as long as balancing. \
       */
#define COLUMN_STEPS UINT64_C(1500000000)

struct search {
    struct nf_problem *problem;
    struct nf_graph **graphs;
    const nf_proofs *proofs;
    uint32_t most;
    uint64_t random;
    bool complete;
    uint64_t haste;
    uint64_t balance_steps; /* The steps that each phase of balancing may take. */
    nf_stripes pool;
    nf_stripes best;
    bool best_too_wide;
};

static bool is_within(const struct search *search, double gap)
{
    struct nf_arena arena = {0};
    const double *rates = nf_job_rates(search->problem, &search->best, &arena);
    bool within = search->best.count > 0 && !search->best_too_wide;

    /* With several jobs, rates that cannot rise may still be unfair. */
    for (uint32_t i = 0; within && i < search->problem->task_count; i++)
        within = rates[i] >=
                 (1 - gap) * (search->problem->task_count > 1
                                  ? search->problem->tasks[i].ceiling
                                  : nf_proofs_bound(search->problem, search->proofs, rates, i));
    nf_arena_free(&arena);
    return within;
}

/* Trees that are too wide count only while there are no others. */
static void consider(struct search *search, const nf_stripes *trees, double margin)
{
    bool too_wide = false;

    for (uint32_t i = 0; i < trees->count; i++)
        too_wide |= trees->at[i].tree->too_wide;
    if (too_wide && search->best.count > 0 && !search->best_too_wide)
        return;
    nf_stripes solution = nf_thin(search->problem, trees, search->most, TIE);
    for (uint32_t i = 0; !too_wide && i < solution.count; i++)
        NF_PUSH(&search->problem->arena, search->pool, solution.at[i]);
    if (search->best.count == 0 || too_wide < search->best_too_wide ||
        nf_is_better(search->problem, &solution, &search->best, margin)) {
        search->best = solution;
        search->best_too_wide = too_wide;
    }
}

static void try_split(struct search *search, nf_splitter *split)
{
    struct nf_error ignored;
    nf_stripes trees = {0};

    if (!is_within(search, TIE) && nf_split_all(search->problem, split, &trees, &ignored))
        consider(search, &trees, TIE);
}

static void try_balanced(struct search *search)
{
    uint64_t start = search->problem->steps;

    /* Each set takes about as long as all those before it. */
    for (uint32_t count = 1; count <= nf_min(BALANCED_MAX, search->most); count *= 2) {
        if (is_within(search, WORTHWHILE) ||
            2 * (search->problem->steps - start) > search->balance_steps)
            return;
        nf_stripes trees =
            nf_balance_afresh(search->problem, search->graphs, count, 0, &search->random);
        consider(search, &trees, WORTHWHILE);
    }
}

/* Tries the other algorithms, so that `best` is never behind them. For a large job they are
 * skipped, since their trees are too wide or take too long. */
static void try_baselines(struct search *search)
{
    uint64_t flows = 0;

    for (uint32_t i = 0; i < search->problem->task_count; i++) {
        const struct nf_task *task = &search->problem->tasks[i];

        flows += (uint64_t)task->job->workers.count * nf_servers_of(search->problem, task).count;
    }
    if (flows <= BASELINE_FLOWS_MAX || search->best_too_wide) {
        try_split(search, nf_split_atp);
        try_split(search, nf_split_lbmm);
    }
    if (flows <= INART_FLOWS_MAX)
        try_split(search, nf_split_inart);
    uint32_t pooled = search->pool.count;
    try_split(search, nf_split_ring);
    if (!search->complete)
        search->pool.count = pooled; /* So long a chain would delay the trees beside it. */
}

/* Refits the trees to each other, which wins back some of what thinning cost. */
static nf_stripes polish(struct search *search, nf_stripes solution)
{
    struct nf_problem *problem = search->problem;
    uint64_t steps_max = problem->steps + search->balance_steps / (search->complete ? 1 : 4);

    for (int failures = 0; failures < 3 && problem->steps < steps_max;) {
        nf_stripes others = nf_balance_again(problem, search->graphs, &solution, &search->random);
        nf_stripes both = {0};

        for (uint32_t i = 0; i < solution.count; i++) {
            NF_PUSH(&problem->arena, both, solution.at[i]);
            if (!others.at[i].tree->too_wide)
                NF_PUSH(&problem->arena, both, others.at[i]);
        }
        nf_stripes next = nf_thin(problem, &both, search->most, 0);
        if (nf_is_better(problem, &next, &solution, WORTHWHILE / 4))
            solution = next;
        else
            failures++;
    }
    return solution;
}

static void pack(struct search *search, nf_proofs *proofs)
{
    struct nf_problem *problem = search->problem;
    nf_stripes packed = search->pool;

    if (search->complete)
        packed = nf_generate_columns(problem, search->graphs, &search->pool,
                                     COLUMN_STEPS / search->haste, proofs);
    if (is_within(search, WORTHWHILE))
        return;
    nf_stripes solution = nf_thin(problem, &packed, search->most, 0);
    if (!search->complete || nf_is_better(problem, &packed, &solution, WORTHWHILE))
        solution = polish(search, solution);
    solution = nf_thin(problem, &solution, search->most, WORTHWHILE);
    if (nf_is_better(problem, &solution, &search->best, WORTHWHILE))
        search->best = solution;
}

nf_stripes nf_plan_best(struct nf_problem *problem, uint32_t most, bool hasty, nf_proofs *proofs)
{
    struct search search = {
        problem,
        NF_NEW(&problem->arena, struct nf_graph *, problem->task_count),
        proofs,
        most,
        .complete = true,
        .haste = hasty ? HASTE : 1,
        .balance_steps = BALANCE_STEPS,
    };

    for (uint32_t i = 0; i < problem->task_count; i++) {
        search.graphs[i] = nf_graph_create(problem, &problem->tasks[i]);
        search.complete &= search.graphs[i]->complete;
        search.balance_steps +=
            (uint64_t)BALANCE_STEPS_PER_PARTICIPANT * search.graphs[i]->participants;
    }
    search.balance_steps /= search.haste;
    try_split(&search, nf_split_stars);
    try_split(&search, nf_split_double_tree);
    try_balanced(&search);
    try_baselines(&search);
    if (!is_within(&search, TIE) && !search.best_too_wide)
        pack(&search, proofs);
    if (hasty)
        return search.best;
    nf_flatten(problem, search.graphs, &search.best);
    if (!problem->has_delays || search.best_too_wide)
        return search.best;
    return nf_shorten(problem, &search.best,
                      &(struct nf_shortening){search.graphs, &search.pool, most,
                                              SHORTENING * search.balance_steps});
}
