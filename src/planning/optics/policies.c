#include "planning/optics/policies.h"

#include "planning/optics/exact.h"
#include "planning/optics/timeline.h"

#include <math.h>
#include <string.h>

/* A step is about a nanosecond. */
#define PHASE_STEPS_MAX 3e9 /* The limit for one run that decides at each iteration. */
#define SEARCH_STEPS UINT64_C(300000000)
#define SEARCH_RUNS_MIN 20 /* A search with fewer runs is not worth starting. */
#define SEARCH_RUNS_MAX 3000
#define STARTS 3

static const struct nf_heuristic heuristics[] = {
    [NF_POLICY_STATIC] = {NF_EQUAL, .fixed = true},
    [NF_POLICY_NO_AGG] = {NF_BY_URGENCY, .without_aggregators = true},
    [NF_POLICY_LARGEST_FIRST] = {NF_BY_SIZE},
    [NF_POLICY_INTERLEAVED] = {NF_BY_URGENCY, .groups = true},
};

const char *nf_optics_policy_name(unsigned policy)
{
    static const char *const names[NF_POLICY_COUNT] = {"static",      "no-agg", "largest-first",
                                                       "interleaved", "best",   "milp"};

    return names[policy];
}

struct search {
    const struct nf_workload *workload;
    struct nf_schedule best;
    double least;
    struct nf_error error; /* The error of the last heuristic that failed. */
};

/* Keeps the schedule if it is the best so far. The completion time is infinite on failure. */
static struct nf_outcome try_heuristic(struct search *search, struct nf_heuristic heuristic,
                                       const char *meter)
{
    struct nf_schedule schedule = {0};
    struct nf_outcome outcome;

    if (!nf_timeline_run(search->workload, heuristic, meter, &schedule, &outcome, &search->error))
        outcome.completion = INFINITY;
    if (outcome.completion < search->least * (1 - 1e-9)) {
        nf_arena_free(&search->best.arena);
        search->best = schedule;
        search->least = outcome.completion;
    } else {
        nf_arena_free(&schedule.arena);
    }
    return outcome;
}

/* A local search: it mutates a few genes at a time, and keeps the change unless the result is
 * worse. */
static void evolve(struct search *search, struct nf_heuristic heuristic, uint64_t runs,
                   uint64_t *random)
{
    uint64_t jobs = search->workload->jobs.count;
    uint8_t kept[NF_GENES] = {0};
    uint8_t genes[NF_GENES];
    double least = INFINITY;

    heuristic.genes = genes;
    for (; runs > 0; runs--) {
        memcpy(genes, kept, sizeof genes);
        for (uint64_t changes = 1 + nf_draw_below(random, 4); changes > 0; changes--) {
            uint64_t place =
                nf_draw_below(random, 2)
                    ? nf_draw_below(random, nf_min(4 * jobs, NF_GENES / 2))
                    : NF_GENES / 2 + nf_draw_below(random, nf_min(8 * jobs, NF_GENES / 2));
            genes[place] = (uint8_t)nf_random(random);
        }
        double completion = try_heuristic(search, heuristic, NULL).completion;
        if (completion <= least) {
            least = completion;
            memcpy(kept, genes, sizeof kept);
        }
    }
}

/* How many times as many events there are with three for each iteration, instead of two for each
 * job. */
static double phase_factor(const struct nf_workload *workload)
{
    double events = 0;
    double jobs = 0;

    for (uint32_t i = 0; i < workload->jobs.count; i++) {
        events += nf_training_sends(&workload->jobs.at[i])
                      ? 3 * (double)workload->jobs.at[i].iterations
                      : 0;
        jobs += nf_training_sends(&workload->jobs.at[i]);
    }
    return jobs > 0 ? events / (2 * jobs) : INFINITY;
}

/* Tries every other heuristic, so that `best` is never behind one. A small workload also gets a
 * local search. */
static void find_best(struct search *search, uint64_t seed)
{
    static const char *const meters[] = {"first of 4 tries", "second of 4 tries",
                                         "third of 4 tries", "last of 4 tries"};
    static const uint8_t plain[NF_GENES];
    struct nf_heuristic heuristic = {NF_BY_URGENCY, .groups = true, .genes = plain};
    uint64_t random = nf_mix(seed);
    uint64_t steps = UINT64_MAX;

    for (size_t i = 0; i < NF_LENGTH(heuristics); i++)
        steps = nf_min(steps, try_heuristic(search, heuristics[i], meters[i]).steps);
    if (steps > SEARCH_STEPS)
        return;
    try_heuristic(search, (struct nf_heuristic){NF_IN_ORDER}, NULL);
    steps = try_heuristic(search, heuristic, NULL).steps;
    if ((double)steps * phase_factor(search->workload) < PHASE_STEPS_MAX) {
        heuristic = (struct nf_heuristic){NF_BY_URGENCY, .by_phase = true};
        try_heuristic(search, (struct nf_heuristic){NF_IN_ORDER, .by_phase = true},
                      "try by phases");
        steps = try_heuristic(search, heuristic, "try by phases").steps;
    }
    uint64_t runs = nf_min(SEARCH_STEPS / (steps + 1), SEARCH_RUNS_MAX);
    for (int start = 0; start < STARTS && runs >= SEARCH_RUNS_MIN; start++)
        evolve(search, heuristic, runs / STARTS, &random);
}

static bool run_policy(const struct nf_workload *workload, enum nf_optics_policy policy,
                       uint64_t seed, struct nf_scheduled *result, struct nf_error *error)
{
    struct search search = {workload, .least = INFINITY};

    if (policy < NF_LENGTH(heuristics))
        try_heuristic(&search, heuristics[policy], "jobs");
    else
        find_best(&search, seed);
    result->schedule = search.best;
    *error = search.error;
    return search.least < INFINITY &&
           nf_schedule_score(&result->schedule, workload, &result->score, error);
}

/* The MILP needs a horizon and a starting solution, and `best` provides both. */
bool nf_optics_schedule(const struct nf_workload *workload, enum nf_optics_policy policy,
                        const struct nf_scheduling *options, struct nf_scheduled *result,
                        struct nf_error *error)
{
    *result = (struct nf_scheduled){0};
    if (policy != NF_POLICY_MILP)
        return run_policy(workload, policy, options->seed, result, error);

    struct nf_scheduled rough = {0};
    bool ok = nf_exact_is_small(workload, error) &&
              run_policy(workload, NF_POLICY_BEST, options->seed, &rough, error) &&
              nf_exact_schedule(workload, &rough, options, result, error) &&
              nf_schedule_score(&result->schedule, workload, &result->score, error);
    nf_arena_free(&rough.schedule.arena);
    return ok;
}
