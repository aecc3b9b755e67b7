/* A large operation waits for the longest of its trees' round trips, so that is lowered first. A
 * small one takes only the quickest tree, so a quicker one is then added where there is room. */
#include "planning/planner/shorten.h"

#include "planning/planner/algorithms.h"
#include "planning/planner/balance.h"
#include "planning/planner/flatten.h"
#include "planning/planner/latency.h"
#include "planning/planner/thin.h"

#include <stdlib.h>

#define TIE 1e-7
#define GROWN_MAX 32           /* The most trees of a job in a set that is grown here. */
#define QUICK_SHARE (1.0 / 16) /* The share of a tree that is there for small operations. */

struct shortener {
    struct nf_arena arena;
    struct nf_problem *problem;
    const struct nf_shortening *options;
    const nf_stripes *original;
    nf_stripes candidates; /* Once they are all there, they are sorted by round trip. */
    nf_stripes best;
    nf_time *longest; /* Each job's longest round trip in `best`. */
    uint64_t random;
};

static void keep(struct shortener *shortener, nf_stripes solution)
{
    shortener->best = solution;
    for (uint32_t job = 0; job < shortener->problem->task_count; job++)
        shortener->longest[job] = 0;
    for (uint32_t i = 0; i < solution.count; i++) {
        const struct nf_tree *tree = solution.at[i].tree;
        nf_time *longest = &shortener->longest[tree->task->number];

        *longest = nf_max(*longest, tree->round_trip);
    }
}

/* ---- Candidates ---- */

static void offer(struct shortener *shortener, const nf_stripes *trees)
{
    for (uint32_t i = 0; i < trees->count; i++) {
        if (!trees->at[i].tree->too_wide)
            NF_PUSH(&shortener->arena, shortener->candidates, trees->at[i]);
    }
}

/* Flattening needs rates, to know where there is room. */
static void offer_flattened(struct shortener *shortener, nf_stripes trees)
{
    nf_stripes rated = nf_thin(shortener->problem, &trees, shortener->options->most, 0);

    offer(shortener, &trees);
    nf_flatten(shortener->problem, shortener->options->graphs, &rated);
    offer(shortener, &rated);
}

/* An edge as long as the longest round trip so far costs this many times more than a short one. */
static void grow_candidates(struct shortener *shortener)
{
    static const double penalties[] = {4, 100};
    struct nf_problem *problem = shortener->problem;
    struct nf_graph *const *graphs = shortener->options->graphs;
    uint64_t steps_max = problem->steps + shortener->options->steps;
    nf_time longest = 1;

    for (uint32_t job = 0; job < problem->task_count; job++)
        longest = nf_max(longest, shortener->longest[job]);
    for (uint32_t count = 1; count <= nf_min(GROWN_MAX, shortener->options->most); count *= 2) {
        for (size_t i = 0; i < NF_LENGTH(penalties) && problem->steps < steps_max; i++)
            offer_flattened(shortener,
                            nf_balance_afresh(problem, graphs, count,
                                              penalties[i] / (double)longest, &shortener->random));
    }
}

/* The root breaks ties, so that plans do not depend on the C library's sort. */
static int by_round_trip(const void *first, const void *second)
{
    const struct nf_tree *a = ((const struct nf_stripe *)first)->tree;
    const struct nf_tree *b = ((const struct nf_stripe *)second)->tree;

    if (a->round_trip != b->round_trip)
        return a->round_trip < b->round_trip ? -1 : 1;
    return (a->root > b->root) - (a->root < b->root);
}

static void find_candidates(struct shortener *shortener)
{
    nf_stripes *candidates = &shortener->candidates;
    struct nf_error ignored;
    nf_stripes stars = {0};

    offer(shortener, shortener->original);
    offer(shortener, shortener->options->seen);
    nf_split_all(shortener->problem, nf_split_stars, &stars, &ignored);
    offer(shortener, &stars);
    grow_candidates(shortener);
    if (candidates->count > 0)
        qsort(candidates->at, candidates->count, sizeof *candidates->at, by_round_trip);
}

/* ---- The longest round trip ---- */

/* Whether the rates can be had without the job's trees that take longer than `limit`. */
static bool try_limit(struct shortener *shortener, uint32_t job, nf_time limit)
{
    struct nf_problem *problem = shortener->problem;
    struct nf_arena arena = {0};
    nf_stripes allowed = {0};

    for (uint32_t i = 0; i < shortener->candidates.count; i++) {
        const struct nf_tree *tree = shortener->candidates.at[i].tree;
        uint32_t own = tree->task->number;

        if (tree->round_trip <= (own == job ? limit : shortener->longest[own]))
            NF_PUSH(&arena, allowed, shortener->candidates.at[i]);
    }
    nf_stripes trial = nf_thin(problem, &allowed, shortener->options->most, 0);
    bool as_good = !nf_is_better(problem, shortener->original, &trial, TIE);

    if (as_good)
        keep(shortener, trial);
    nf_arena_free(&arena);
    return as_good;
}

/* A binary search over the round trips of the job's candidates. */
static void shorten_job(struct shortener *shortener, uint32_t job, uint64_t steps_max)
{
    NF_LIST(nf_time) limits = {0};

    for (uint32_t i = 0; i < shortener->candidates.count; i++) {
        const struct nf_tree *tree = shortener->candidates.at[i].tree;

        if (tree->task->number == job &&
            tree->round_trip + NF_LEVEL_TIME <= shortener->longest[job] &&
            (limits.count == 0 || tree->round_trip > limits.at[limits.count - 1]))
            NF_PUSH(&shortener->arena, limits, tree->round_trip);
    }
    for (uint32_t low = 0, high = limits.count;
         low < high && shortener->problem->steps < steps_max;) {
        uint32_t middle = (low + high) / 2;

        if (try_limit(shortener, job, limits.at[middle]))
            high = middle;
        else
            low = middle + 1;
    }
}

/* ---- The shortest round trip ---- */

/* Takes QUICK_SHARE from each of the job's trees and gives it to `tree`, if that overloads nothing.
 */
static bool try_adding(struct shortener *shortener, const struct nf_tree *tree)
{
    struct nf_problem *problem = shortener->problem;
    struct nf_arena arena = {0};
    double *loads = NF_NEW(&arena, double, problem->resources);
    struct nf_stripe added = {tree};
    nf_stripes trial = {0};

    for (uint32_t i = 0; i < shortener->best.count; i++) {
        struct nf_stripe stripe = shortener->best.at[i];
        double given = stripe.tree->task == tree->task ? QUICK_SHARE * stripe.rate : 0;

        stripe.rate -= given;
        added.rate += given;
        NF_PUSH(&problem->arena, trial, stripe);
    }
    NF_PUSH(&problem->arena, trial, added);
    for (uint32_t i = 0; i < trial.count; i++) {
        nf_uses_add(&trial.at[i].tree->uses, trial.at[i].rate, loads);
        problem->steps += trial.at[i].tree->uses.count;
    }
    bool fits = nf_fullness(problem, loads) <= 1 + TIE;
    if (fits)
        shortener->best = trial;
    nf_arena_free(&arena);
    return fits;
}

static void add_quick_tree(struct shortener *shortener, uint32_t job, uint64_t steps_max)
{
    nf_time shortest = shortener->longest[job];
    uint32_t trees = 0;

    for (uint32_t i = 0; i < shortener->best.count; i++) {
        const struct nf_tree *tree = shortener->best.at[i].tree;

        trees += tree->task->number == job;
        shortest = tree->task->number == job ? nf_min(shortest, tree->round_trip) : shortest;
    }
    for (uint32_t i = 0; trees < shortener->options->most && i < shortener->candidates.count; i++) {
        const struct nf_tree *tree = shortener->candidates.at[i].tree;

        if (tree->round_trip + NF_LEVEL_TIME > shortest || shortener->problem->steps > steps_max ||
            (tree->task->number == job && try_adding(shortener, tree)))
            return;
    }
}

nf_stripes nf_shorten(struct nf_problem *problem, const nf_stripes *solution,
                      const struct nf_shortening *options)
{
    struct shortener shortener = {{0}, problem, options, solution};

    shortener.longest = NF_NEW(&shortener.arena, nf_time, problem->task_count);
    keep(&shortener, *solution);
    find_candidates(&shortener);
    uint64_t steps_max = problem->steps + options->steps;
    for (uint32_t job = 0; job < problem->task_count; job++)
        shorten_job(&shortener, job, steps_max);
    if (shortener.best.at != solution->at) {
        shortener.best = nf_thin(problem, &shortener.best, options->most, TIE);
        nf_flatten(problem, options->graphs, &shortener.best);
    }
    steps_max = problem->steps + options->steps;
    for (uint32_t job = 0; job < problem->task_count; job++)
        add_quick_tree(&shortener, job, steps_max);
    nf_arena_free(&shortener.arena);
    return shortener.best;
}
