#include "cli/compare.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "planning/planner/compare.h"
#include "util/meter.h"

#include <inttypes.h>
#include <string.h>

static void print_table(const struct nf_comparison *comparison, uint64_t seeds)
{
    int width = (int)strlen("algorithm");

    for (uint32_t i = 0; i < comparison->totals.count; i++)
        width = (int)nf_max((uint64_t)width, strlen(comparison->totals.at[i].name));
    if (comparison->totals.count > 0 && comparison->totals.at->jobs > 1)
        printf("Means for a job, over %" PRIu64 " seed%s:\n", seeds, seeds > 1 ? "s" : "");
    printf("%-*s  %14s  %8s  %8s  %6s  %8s\n", width, "algorithm", "rate", "of best", "of bound",
           "trees", "seconds");
    for (uint32_t i = 0; i < comparison->totals.count; i++) {
        const struct nf_algorithm_totals *totals = &comparison->totals.at[i];
        double jobs = (double)totals->jobs;

        printf("%-*s", width, totals->name);
        if (totals->plans > 0)
            printf("  %14s  %7.1f%%  %7.1f%%  %6.3g  %8.3f", nf_show_rate(totals->rate / jobs).text,
                   100 * totals->of_best / jobs, 100 * totals->of_bound / jobs,
                   totals->trees / jobs, totals->seconds / (double)totals->plans);
        if (totals->plans < seeds)
            printf("  failed on %" PRIu64 " of %" PRIu64, seeds - totals->plans, seeds);
        putchar('\n');
    }
}

/* A spreadsheet would evaluate a text that starts like a formula, so that gets an apostrophe. */
static void print_field(const char *text)
{
    bool quoted = strpbrk(text, "\",;\r\n");

    printf("%s%s", quoted ? "\"" : "", *text && strchr("=+-@\t\r", *text) ? "'" : "");
    for (; *text; text++)
        printf(*text == '"' ? "%c\"" : "%c", *text);
    printf("%s,", quoted ? "\"" : "");
}

static void print_csv(const struct nf_comparison *comparison)
{
    puts("seed,algorithm,job,rate_bps,bound_bps,trees,seconds");
    for (uint32_t i = 0; i < comparison->rows.count; i++) {
        const struct nf_comparison_row *row = &comparison->rows.at[i];

        printf("%" PRIu64 ",", row->seed);
        print_field(row->algorithm);
        print_field(row->job);
        printf("%" PRId64 ",%" PRId64 ",%u,%.4f\n", (int64_t)row->rate, (int64_t)row->bound,
               row->trees, row->seconds);
    }
}

static void print_json(const struct nf_comparison *comparison)
{
    json_t *results = json_array();

    for (uint32_t i = 0; i < comparison->rows.count; i++) {
        const struct nf_comparison_row *row = &comparison->rows.at[i];

        json_array_append_new(results,
                              json_pack("{sI ss ss sI sI si sf}", "seed", (json_int_t)row->seed,
                                        "algorithm", row->algorithm, "job", row->job, "rate_bps",
                                        (json_int_t)row->rate, "bound_bps", (json_int_t)row->bound,
                                        "trees", (int)row->trees, "seconds", row->seconds));
    }
    nf_cli_print_json(json_pack("{si so}", "version", 1, "results", results));
}

static bool try_seed(struct nf_comparison *comparison, const char *source,
                     const struct nf_network_flags *flags)
{
    struct nf_topology *topology = nf_network_load(&nf_command_plan, source, flags);
    struct nf_error error;

    struct nf_planner *planner = nf_network_planner(topology, flags, &error);
    if (planner)
        nf_comparison_add(comparison, planner, flags->planner.seed);
    else
        nf_log("%s", error.message);
    nf_planner_destroy(planner);
    nf_topology_destroy(topology);
    return planner != NULL;
}

int nf_compare(const char *source, struct nf_network_flags flags, uint64_t seeds,
               enum nf_table_form form)
{
    struct nf_comparison comparison;
    struct nf_meter progress = {"seeds", nf_now()};
    bool ok = true;

    nf_comparison_init(&comparison, flags.algorithms);
    for (uint64_t done = 0; ok && done < seeds; done++, flags.planner.seed++) {
        nf_meter_show(&progress, (double)done / (double)seeds);
        ok = try_seed(&comparison, source, &flags);
    }
    nf_meter_show(&progress, 1);
    if (ok && form == NF_JSON)
        print_json(&comparison);
    else if (ok && form == NF_CSV)
        print_csv(&comparison);
    else if (ok)
        print_table(&comparison, seeds);
    nf_arena_free(&comparison.arena);
    return ok && !comparison.failed ? NF_EXIT_OK : NF_EXIT_FAILURE;
}
