#include "tools/sim/sim.h"
#include "base/clock.h"
#include "base/log.h"
#include "cli/simulate.h"
#include "tools/sim/hashes.h"
#include "util/meter.h"

#include <inttypes.h>
#include <stdio.h>

struct tally {
    uint64_t passed;
    uint64_t packets;
    uint64_t dropped;
    uint64_t most_ranks;
    struct nf_sim_tally events;
    json_t *failed; /* The seeds that have. */
};

static void describe(const struct nf_scenario *scenario)
{
    const struct nf_sim_links *links = &scenario->links;

    printf("seed %" PRIu64
           ": %u ranks, %u aggregators, %s trees, window %u, %u operations, sums %s and %s, "
           "compression %s; loss %.1f%%, duplication %.1f%%, reordering %.1f%%%s\n",
           scenario->seed, scenario->ranks, scenario->aggregators,
           scenario->random_trees ? "random" : "standard", scenario->window, scenario->operations,
           nf_reproducible_name(scenario->modes.reproducible), nf_wire_name(scenario->modes.wire),
           nf_compress_name(scenario->modes.compress), 100 * links->loss, 100 * links->duplication,
           100 * links->reordering, scenario->nat ? "; behind NAT" : "");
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
    for (unsigned kind = 0; kind < NF_FAULT_KINDS; kind++)
        tally->events.faults[kind] += report.tally.faults[kind];
    tally->events.second_crashes += report.tally.second_crashes;
    tally->events.failovers += report.tally.failovers;
    tally->events.replans += report.tally.replans;
    tally->events.shrinks += report.tally.shrinks;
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
        json_t *plans = json_array();

        for (unsigned plan = 0; plan < NF_HASH_PLANS; plan++)
            json_array_append_new(plans,
                                  json_pack("{ss sI}", "plan", nf_hash_plan_name(plan), "hashes",
                                            (json_int_t)counts[mode].of_plan[plan]));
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

static const struct {
    const char *key;
    const char *text;
} fault_names[] = {
#define X(kind, key, text) {key, text},
    NF_FAULTS(X)
#undef X
};

static json_t *describe_tally(const struct tally *tally)
{
    const struct nf_sim_tally *events = &tally->events;
    json_t *document = json_pack(
        "{si sI sO sI sI sI sI sI sI sI}", "version", 1, "passed", (json_int_t)tally->passed,
        "failed", tally->failed, "packets", (json_int_t)tally->packets, "dropped",
        (json_int_t)tally->dropped, "most_ranks", (json_int_t)tally->most_ranks, "second_crashes",
        (json_int_t)events->second_crashes, "failovers", (json_int_t)events->failovers, "replans",
        (json_int_t)events->replans, "shrinks", (json_int_t)events->shrinks);

    for (unsigned kind = 0; kind < NF_FAULT_KINDS; kind++)
        json_object_set_new(document, fault_names[kind].key,
                            json_integer((json_int_t)events->faults[kind]));
    return document;
}

static void print_tally(const struct tally *tally, uint64_t seeds)
{
    const struct nf_sim_tally *events = &tally->events;

    printf("%" PRIu64 " of %" PRIu64 " seeds passed, with up to %" PRIu64 " ranks; %" PRIu64
           " simulated packets, %" PRIu64 " of them lost\n",
           tally->passed, seeds, tally->most_ranks, tally->packets, tally->dropped);
    for (unsigned kind = 0; kind < NF_FAULT_KINDS; kind++) {
        if (events->faults[kind] > 0)
            printf("%8" PRIu64 " %s\n", events->faults[kind], fault_names[kind].text);
    }
    printf("%" PRIu64 " crashes came during a recovery; %" PRIu64 " failovers, %" PRIu64
           " changes of plan, and %" PRIu64 " jobs shrunk\n",
           events->second_crashes, events->failovers, events->replans, events->shrinks);
}

static int run_seeds(uint64_t first, uint64_t seeds, bool json)
{
    struct tally tally = {.failed = json_array()};
    struct nf_meter progress = {"seeds", nf_now()};

    for (uint64_t done = 0; done < seeds; done++) {
        run_seed(first + done, seeds == 1 && !json, &tally);
        nf_meter_show(&progress, (double)(done + 1) / (double)seeds);
    }
    if (json)
        nf_cli_print_json(describe_tally(&tally));
    else
        print_tally(&tally, seeds);
    json_decref(tally.failed);
    return tally.passed == seeds ? NF_EXIT_OK : NF_EXIT_FAILURE;
}

static bool describes_a_job(const struct nf_simulation *simulation)
{
    const struct nf_network_flags *flags = &simulation->flags;

    return simulation->bytes || simulation->operations || simulation->lanes || flags->plan ||
           flags->algorithms[0] || flags->no_plan || flags->job || flags->topology.default_rate ||
           flags->topology.routing || flags->topology.placement.where || flags->topology.workers ||
           flags->topology.name;
}

static int run(int argc, char **argv)
{
    struct nf_arguments arguments = {.wanted = 1, .optional = true};
    struct nf_simulation simulation = {NF_NETWORK_FLAGS_DEFAULT};
    const struct nf_network_flags *flags = &simulation.flags;
    uint64_t seeds = 0;
    bool hashes = false;
    const struct nf_option options[] = {
        {"bytes", 'b', "SIZE", "of each rank's vector (4MiB)", .size = &simulation.bytes, .low = 8,
         .high = NF_MIB * NF_MIB},
        {"operations", 0, "N", "to run, of which the last is timed (1, or 2 with --no-plan)",
         .count = &simulation.operations, .low = 1, .high = 1000},
        {"lanes", 0, "N", "flows for each tree, as NETFOLD_LANES (1)", .count = &simulation.lanes,
         .low = 1, .high = NF_FLOWS_MAX},
        NF_RUNNING_OPTIONS(simulation.flags),
        NF_PLANNER_OPTIONS(simulation.flags),
        NF_TOPOLOGY_OPTIONS(simulation.flags),
        {"seeds", 0, "N", "without a topology: how many to run (1)", .count = &seeds, .low = 1,
         .high = INT64_MAX / 2},
        {"hashes", 0, NULL, "count the results of one sum in each NETFOLD_REPRODUCIBLE mode",
         .flag = &hashes},
        NF_JSON_OPTION(simulation.json),
        {0},
    };

    nf_cli_parse(&nf_command_sim, options, argc, argv, &arguments);
    nf_network_check_flags(&nf_command_sim, flags, false);
    if (arguments.operands[0])
        return seeds || hashes
                   ? nf_cli_misuse(&nf_command_sim, "--seeds and --hashes take no topology")
                   : nf_simulate(arguments.operands[0], &simulation);
    if (describes_a_job(&simulation))
        return nf_cli_misuse(&nf_command_sim, "a job or a plan needs its topology");
    return (hashes ? count_hashes : run_seeds)(flags->planner.seed, nf_max(seeds, 1),
                                               simulation.json);
}

const struct nf_command nf_command_sim = {
    .name = "sim",
    .summary = "run a plan, or test the protocol, on a simulated network",
    .usage = "[TOPOLOGY] [OPTION...]",
    .about =
        "Drives the shipped session and protocol core, and checks every result.\n\n"
        "With a topology, it plans a job and runs it packet by packet, and reports its time and\n"
        "traffic. Processors take no time there.\n\n"
        "Without one, each seed decides a job's ranks, trees and operations, and the loss,\n"
        "duplication, reordering, stalls, outages, broken channels, crashes and changes of plan\n"
        "that they meet.\n\n" NF_TOPOLOGY_HELP,
    .example = "netfold sim fattree:k=8,rate=25G --bytes 16M",
    .run = run,
};
