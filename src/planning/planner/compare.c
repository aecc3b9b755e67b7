#include "planning/planner/compare.h"

#include "base/clock.h"
#include "base/log.h"

#include <inttypes.h>
#include <string.h>

void nf_comparison_init(struct nf_comparison *comparison, const char *const *algorithms)
{
    *comparison = (struct nf_comparison){0};
    for (const char *const *name = nf_algorithms; *name; name++)
        NF_PUSH(&comparison->arena, comparison->totals, (struct nf_algorithm_totals){*name});
    for (const char *const *name = algorithms; *name; name++) {
        if (strncmp(*name, NF_EXTERNAL_PREFIX, strlen(NF_EXTERNAL_PREFIX)) == 0)
            NF_PUSH(&comparison->arena, comparison->totals, (struct nf_algorithm_totals){*name});
    }
}

static void record(struct nf_comparison *comparison, struct nf_algorithm_totals *totals,
                   const struct nf_audit *audit, const struct nf_audit *best, uint64_t seed,
                   double seconds)
{
    totals->plans++;
    totals->seconds += seconds;
    for (uint32_t i = 0; i < audit->topology->jobs.count; i++) {
        const struct nf_audited_job *job = &audit->jobs[i];

        totals->jobs++;
        totals->rate += job->rate;
        totals->of_bound += job->rate / job->bound;
        totals->of_best += job->rate / best->jobs[i].rate;
        totals->trees += job->stored.tree_count;
        NF_PUSH(&comparison->arena, comparison->rows,
                (struct nf_comparison_row){
                    seed, totals->name, nf_arena_print(&comparison->arena, "%s", job->stored.name),
                    job->rate, job->bound, job->stored.tree_count, seconds});
    }
}

void nf_comparison_add(struct nf_comparison *comparison, struct nf_planner *planner, uint64_t seed)
{
    struct nf_audit *best = NULL;
    struct nf_error error;

    for (uint32_t i = 0; i < comparison->totals.count && (best || i == 0); i++) {
        struct nf_algorithm_totals *totals = &comparison->totals.at[i];
        nf_time start = nf_now();
        struct nf_audit *audit = nf_planner_run(planner, totals->name, &error);
        double seconds = nf_seconds(nf_now() - start);

        best = i == 0 ? audit : best;
        if (audit && nf_planner_bound(planner, audit, &error)) {
            record(comparison, totals, audit, best, seed, seconds);
        } else {
            nf_log("seed %" PRIu64 ": %s", seed, error.message);
            comparison->failed = true;
        }
        if (i > 0)
            nf_audit_destroy(audit);
    }
    nf_audit_destroy(best);
}
