#include "cli/compare.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "util/meter.h"

#include <inttypes.h>
#include <string.h>

/* Over all seeds and jobs. */
struct tally {
    const char *name;
    uint64_t plans;
    uint64_t jobs;
    double rate;
    double of_bound;
    double of_best;
    double trees;
    double seconds;
};

struct comparison {
    struct nf_arena arena;
    NF_LIST(struct tally) tallies;
    json_t *rows;
    bool failed;
};

static void record(struct comparison *comparison, struct tally *tally, const struct nf_audit *audit,
                   const struct nf_audit *best, uint64_t seed, double seconds)
{
    tally->plans++;
    tally->seconds += seconds;
    for (uint32_t i = 0; i < audit->topology->jobs.count; i++) {
        const struct nf_audited_job *job = &audit->jobs[i];

        tally->jobs++;
        tally->rate += job->rate;
        tally->of_bound += job->rate / job->bound;
        tally->of_best += job->rate / best->jobs[i].rate;
        tally->trees += job->stored.tree_count;
        json_array_append_new(comparison->rows,
                              json_pack("{sI ss ss sI sI si sf}", "seed", (json_int_t)seed,
                                        "algorithm", tally->name, "job", job->stored.name,
                                        "rate_bps", (json_int_t)job->rate, "bound_bps",
                                        (json_int_t)job->bound, "trees",
                                        (int)job->stored.tree_count, "seconds", seconds));
    }
}

/* One algorithm's failure leaves the others' results standing. */
static void try_all(struct comparison *comparison, struct nf_planner *planner, uint64_t seed)
{
    struct nf_audit *best = NULL;
    struct nf_error error;

    for (uint32_t i = 0; i < comparison->tallies.count && (best || i == 0); i++) {
        struct tally *tally = &comparison->tallies.at[i];
        nf_time start = nf_now();
        struct nf_audit *audit = nf_planner_run(planner, tally->name, &error);
        double seconds = nf_seconds(nf_now() - start);

        best = i == 0 ? audit : best;
        if (audit && nf_planner_bound(planner, audit, &error)) {
            record(comparison, tally, audit, best, seed, seconds);
        } else {
            nf_log("seed %" PRIu64 ": %s", seed, error.message);
            comparison->failed = true;
        }
        if (i > 0)
            nf_audit_destroy(audit);
    }
    nf_audit_destroy(best);
}

static void print_table(const struct comparison *comparison, uint64_t seeds)
{
    int width = (int)strlen("algorithm");

    for (uint32_t i = 0; i < comparison->tallies.count; i++)
        width = (int)nf_max((uint64_t)width, strlen(comparison->tallies.at[i].name));
    if (comparison->tallies.count > 0 && comparison->tallies.at->jobs > 1)
        printf("Means for a job, over %" PRIu64 " seed%s:\n", seeds, seeds > 1 ? "s" : "");
    printf("%-*s  %14s  %8s  %8s  %6s  %8s\n", width, "algorithm", "rate", "of best", "of bound",
           "trees", "seconds");
    for (uint32_t i = 0; i < comparison->tallies.count; i++) {
        const struct tally *tally = &comparison->tallies.at[i];
        double jobs = (double)tally->jobs;

        printf("%-*s", width, tally->name);
        if (tally->plans > 0)
            printf("  %14s  %7.1f%%  %7.1f%%  %6.3g  %8.3f", nf_show_rate(tally->rate / jobs).text,
                   100 * tally->of_best / jobs, 100 * tally->of_bound / jobs, tally->trees / jobs,
                   tally->seconds / (double)tally->plans);
        if (tally->plans < seeds)
            printf("  failed on %" PRIu64 " of %" PRIu64, seeds - tally->plans, seeds);
        putchar('\n');
    }
}

/* A spreadsheet would take a text that starts like a formula for one. */
static void print_field(const char *text)
{
    bool quoted = strpbrk(text, "\",;\r\n");

    printf("%s%s", quoted ? "\"" : "", *text && strchr("=+-@\t\r", *text) ? "'" : "");
    for (; *text; text++)
        printf(*text == '"' ? "%c\"" : "%c", *text);
    printf("%s,", quoted ? "\"" : "");
}

static void print_csv(const json_t *rows)
{
    const json_t *row = NULL;
    size_t index = 0;

    puts("seed,algorithm,job,rate_bps,bound_bps,trees,seconds");
    json_array_foreach (rows, index, row) {
        printf("%lld,", json_integer_value(json_object_get(row, "seed")));
        print_field(json_string_value(json_object_get(row, "algorithm")));
        print_field(json_string_value(json_object_get(row, "job")));
        printf("%lld,%lld,%lld,%.4f\n", json_integer_value(json_object_get(row, "rate_bps")),
               json_integer_value(json_object_get(row, "bound_bps")),
               json_integer_value(json_object_get(row, "trees")),
               json_real_value(json_object_get(row, "seconds")));
    }
}

static bool try_seed(struct comparison *comparison, const char *source,
                     const struct nf_network_flags *flags)
{
    struct nf_topology *topology = nf_network_load(&nf_command_plan, source, flags);
    struct nf_error error;

    struct nf_planner *planner = nf_network_planner(topology, flags, &error);
    if (planner)
        try_all(comparison, planner, flags->planner.seed);
    else
        nf_log("%s", error.message);
    nf_planner_destroy(planner);
    nf_topology_destroy(topology);
    return planner != NULL;
}

int nf_compare(const char *source, struct nf_network_flags flags, uint64_t seeds,
               enum nf_table_form form)
{
    struct comparison comparison = {.rows = json_array()};
    struct nf_meter progress = {"seeds", nf_now()};
    bool ok = true;

    for (const char *const *name = nf_algorithms; *name; name++)
        NF_PUSH(&comparison.arena, comparison.tallies, (struct tally){*name});
    for (const char *const *name = flags.algorithms; *name; name++) {
        if (strncmp(*name, NF_OUTSIDE, strlen(NF_OUTSIDE)) == 0)
            NF_PUSH(&comparison.arena, comparison.tallies, (struct tally){*name});
    }
    for (uint64_t done = 0; ok && done < seeds; done++, flags.planner.seed++) {
        nf_meter_show(&progress, (double)done / (double)seeds);
        ok = try_seed(&comparison, source, &flags);
    }
    nf_meter_show(&progress, 1);
    if (ok && form == NF_JSON)
        nf_cli_print_json(json_pack("{si sO}", "version", 1, "results", comparison.rows));
    else if (ok && form == NF_CSV)
        print_csv(comparison.rows);
    else if (ok)
        print_table(&comparison, seeds);
    json_decref(comparison.rows);
    nf_arena_free(&comparison.arena);
    return ok && !comparison.failed ? NF_EXIT_OK : NF_EXIT_FAILURE;
}
