#include "sim/sim.h"
#include "base/log.h"
#include "cli/cli.h"
#include "sim/hashes.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#define PROGRESS_EVERY 100 /* seeds */

struct tally {
    uint64_t passed;
    uint64_t packets;
    uint64_t dropped;
    uint64_t most_ranks;
    json_t *failed; /* seeds */
};

static void describe(const struct nf_scenario *scenario)
{
    const struct nf_sim_links *links = &scenario->links;

    printf("seed %" PRIu64
           ": %u ranks, %u aggregators, %s trees, window %u, %u operations, sums %s and %s; "
           "loss %.1f%%, duplication %.1f%%, reordering %.1f%%\n",
           scenario->seed, scenario->ranks, scenario->aggregators,
           scenario->random_trees ? "random" : "standard", scenario->window, scenario->operations,
           nf_reproducible_name(scenario->modes.reproducible), nf_wire_name(scenario->modes.wire),
           100 * links->loss, 100 * links->duplication, 100 * links->reordering);
}

static void run_seed(uint64_t seed, bool verbose, struct tally *tally)
{
    struct nf_scenario scenario = nf_scenario_draw(seed);
    struct nf_sim_report report;
    struct nf_error error;

    if (verbose)
        describe(&scenario);
    if (nf_sim_run(&scenario, &report, &error)) {
        tally->passed++;
    } else {
        nf_log("seed %" PRIu64 " failed: %s. Replay it with: netfold sim --seed %" PRIu64, seed,
               error.message, seed);
        json_array_append_new(tally->failed, json_integer((json_int_t)seed));
    }
    tally->packets += report.packets;
    tally->dropped += report.dropped;
    tally->most_ranks = nf_max(tally->most_ranks, scenario.ranks);
}

static void print_hashes(const struct nf_hash_counts *counts, uint64_t seeds)
{
    printf("Different results of one float32 sum, over %" PRIu64
           " simulated networks with loss and reordering:\n%-34s",
           seeds, "");
    for (unsigned mode = 0; mode < NF_REPRODUCIBLE_COUNT; mode++)
        printf(" %9s", nf_reproducible_name(mode));
    for (unsigned plan = 0; plan <= NF_HASH_PLANS; plan++) {
        printf("\n%-34s", plan < NF_HASH_PLANS ? nf_hash_plan_name(plan) : "all plans together");
        for (unsigned mode = 0; mode < NF_REPRODUCIBLE_COUNT; mode++)
            printf(" %9" PRIu64,
                   plan < NF_HASH_PLANS ? counts[mode].of_plan[plan] : counts[mode].of_all);
    }
    putchar('\n');
}

static json_t *describe_hashes(const struct nf_hash_counts *counts)
{
    json_t *modes = json_object();

    for (unsigned mode = 0; mode < NF_REPRODUCIBLE_COUNT; mode++) {
        json_t *plans = json_object();

        for (unsigned plan = 0; plan < NF_HASH_PLANS; plan++)
            json_object_set_new(plans, nf_hash_plan_name(plan),
                                json_integer((json_int_t)counts[mode].of_plan[plan]));
        json_object_set_new(
            modes, nf_reproducible_name(mode),
            json_pack("{so sI}", "plans", plans, "all", (json_int_t)counts[mode].of_all));
    }
    return json_pack("{si so}", "version", 1, "hashes", modes);
}

static int count_hashes(uint64_t first, uint64_t seeds, bool json)
{
    struct nf_hash_counts counts[NF_REPRODUCIBLE_COUNT];
    struct nf_error error;
    bool held = true;

    for (enum nf_reproducible mode = 0; mode < NF_REPRODUCIBLE_COUNT; mode++) {
        if (!nf_hashes_count(mode, first, seeds, &counts[mode], &error))
            return nf_cli_fail(error.message);
        held &= nf_hashes_hold(mode, &counts[mode]);
    }
    if (json)
        nf_cli_print_json(describe_hashes(counts));
    else
        print_hashes(counts, seeds);
    return held ? NF_EXIT_OK : nf_cli_fail("a mode does not keep its promise");
}

static int run(int argc, char **argv)
{
    uint64_t first = 1;
    uint64_t seeds = 1;
    bool json = false;
    bool hashes = false;
    const struct nf_option options[] = {
        {"seed", 0, "S", "the first seed (1)", .count = &first, .high = INT64_MAX / 2},
        {"seeds", 0, "N", "how many to run (1)", .count = &seeds, .low = 1, .high = INT64_MAX / 2},
        {"hashes", 0, NULL, "count the results of one sum in each NETFOLD_REPRODUCIBLE mode",
         .flag = &hashes},
        {"json", 0, NULL, "print the outcome as JSON", .flag = &json},
        {0},
    };

    nf_cli_parse(&nf_command_sim, options, argc, argv, &(struct nf_arguments){0});
    if (hashes)
        return count_hashes(first, seeds, json);
    struct tally tally = {.failed = json_array()};
    for (uint64_t done = 0; done < seeds; done++) {
        if (done > 0 && done % PROGRESS_EVERY == 0 && isatty(STDERR_FILENO))
            fprintf(stderr, "%" PRIu64 " of %" PRIu64 "\r", done, seeds);
        run_seed(first + done, seeds == 1 && !json, &tally);
    }
    if (json)
        nf_cli_print_json(json_pack("{si sI sO sI sI sI}", "version", 1, "passed",
                                    (json_int_t)tally.passed, "failed", tally.failed, "packets",
                                    (json_int_t)tally.packets, "dropped", (json_int_t)tally.dropped,
                                    "most_ranks", (json_int_t)tally.most_ranks));
    else
        printf("%" PRIu64 " of %" PRIu64 " seeds passed, with up to %" PRIu64 " ranks; %" PRIu64
               " simulated packets, %" PRIu64 " of them lost\n",
               tally.passed, seeds, tally.most_ranks, tally.packets, tally.dropped);
    json_decref(tally.failed);
    return tally.passed == seeds ? NF_EXIT_OK : NF_EXIT_FAILURE;
}

const struct nf_command nf_command_sim = {
    .name = "sim",
    .summary = "test the protocol on a simulated network",
    .usage = "[--seed S] [--seeds N] [--hashes] [--json]",
    .about =
        "Drives the shipped protocol core through a job that each seed decides: its ranks, trees\n"
        "and operations, and the loss, duplication, reordering, delay and stalls that they meet.\n"
        "It checks every result, and that each contribution counts once.",
    .example = "netfold sim --seeds 1000",
    .run = run,
};
