#include "planning/planner/thin.h"

#include "planning/planner/master.h"

#include <math.h>
#include <stdlib.h>

#define FAILURES_MAX 6 /* Thinning stops after this many trees prove indispensable. */
/* The work allowed for dropping more trees than the limit requires. */
#define STEPS_MAX 300000000U

double *nf_job_rates(const struct nf_problem *problem, const nf_stripes *solution,
                     struct nf_arena *arena)
{
    double *rates = NF_NEW(arena, double, problem->task_count);

    for (uint32_t i = 0; i < solution->count; i++)
        rates[solution->at[i].tree->task->number] += solution->at[i].rate;
    return rates;
}

static const double *sorted_levels(const struct nf_problem *problem, const nf_stripes *solution,
                                   struct nf_arena *arena)
{
    double *levels = nf_job_rates(problem, solution, arena);

    for (uint32_t i = 0; i < problem->task_count; i++)
        levels[i] /= problem->tasks[i].job->weight;
    qsort(levels, problem->task_count, sizeof *levels, nf_compare_reals);
    return levels;
}

bool nf_is_better(const struct nf_problem *problem, const nf_stripes *a, const nf_stripes *b,
                  double margin)
{
    struct nf_arena arena = {0};
    const double *first = sorted_levels(problem, a, &arena);
    const double *second = sorted_levels(problem, b, &arena);
    uint32_t i = 0;

    while (i < problem->task_count && fabs(first[i] - second[i]) <= margin * second[i])
        i++;
    bool better = i < problem->task_count && first[i] > second[i];
    nf_arena_free(&arena);
    return better;
}

/* Returns the untried tree with the smallest share, among the jobs that have more than `most`
 * trees. */
static uint32_t thinnest(const struct nf_master *master, const bool *tried, uint32_t most)
{
    struct nf_arena arena = {0};
    const nf_stripes *stripes = &master->stripes;
    const double *rates = nf_job_rates(master->problem, stripes, &arena);
    uint32_t *counts = NF_NEW(&arena, uint32_t, master->problem->task_count);
    uint32_t found = NF_NONE;
    double least = INFINITY;

    for (uint32_t i = 0; i < stripes->count; i++)
        counts[stripes->at[i].tree->task->number] += stripes->at[i].rate > 0;
    for (uint32_t i = 0; i < stripes->count; i++) {
        uint32_t job = stripes->at[i].tree->task->number;
        double share = stripes->at[i].rate / rates[job];

        if (share > 0 && share < least && counts[job] > most && !tried[i]) {
            least = share;
            found = i;
        }
    }
    nf_arena_free(&arena);
    return found;
}

nf_stripes nf_thin(struct nf_problem *problem, const nf_stripes *trees, uint32_t most, double loss)
{
    struct nf_master master;

    nf_master_open(&master, problem, trees);
    bool *tried = NF_NEW(&master.arena, bool, trees->count);
    nf_master_solve(&master, NULL, NULL);
    for (uint32_t i = 0; i < trees->count; i++)
        nf_master_allow(&master, i, master.stripes.at[i].rate > 0);
    for (uint32_t i = 0; (i = thinnest(&master, tried, most)) != NF_NONE; tried[i] = true) {
        nf_master_allow(&master, i, false);
        nf_master_solve(&master, NULL, NULL);
    }
    nf_stripes full = nf_master_solution(&master);
    nf_stripes kept = full;
    uint64_t steps_max = problem->steps + STEPS_MAX;
    for (uint32_t failures = 0;
         loss > 0 && failures < FAILURES_MAX && problem->steps < steps_max;) {
        uint32_t i = thinnest(&master, tried, 1);

        if (i == NF_NONE)
            break;
        tried[i] = true;
        nf_master_allow(&master, i, false);
        nf_master_solve(&master, NULL, NULL);
        nf_stripes fewer = nf_master_solution(&master);
        if (nf_is_better(problem, &full, &fewer, loss) ||
            thinnest(&master, tried, most) != NF_NONE) {
            nf_master_allow(&master, i, true);
            failures++;
        } else {
            kept = fewer;
        }
    }
    nf_master_close(&master);
    return kept;
}
