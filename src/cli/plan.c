#include "base/units.h"
#include "cli/compare.h"
#include "planning/draw/drawing.h"
#include "planning/topo/circuits.h"
#include "util/output.h"

#include <stdlib.h>
#include <string.h>

#define TREES_SHOWN 8

static void print_trees(const struct nf_stored_job *stored)
{
    printf("  trees       %-7s %5s %6s %11s  %s\n", "share", "depth", "fan-in", "aggregators",
           "root");
    for (uint32_t i = 0; i < nf_min(stored->tree_count, TREES_SHOWN); i++) {
        const struct nf_stored_tree *tree = &stored->trees[i];
        uint32_t aggregators = 0;

        for (uint32_t node = stored->workers; node < stored->nodes; node++)
            aggregators += tree->parents[node] != NF_ABSENT;
        printf("              %5.1f%%  %5u %6u %11u  %s\n", 100 * tree->share, tree->depth,
               tree->fan_in, aggregators, nf_stored_name(stored, tree->root));
    }
    if (stored->tree_count > TREES_SHOWN)
        printf("              and %u more\n", stored->tree_count - TREES_SHOWN);
}

static void print_round_trips(const struct nf_topology *topology, const struct nf_audited_job *job)
{
    nf_time shortest = NF_NEVER;
    nf_time longest = 0;

    for (uint32_t i = 0; i < job->stored.tree_count; i++) {
        const struct nf_stored_tree *tree = &job->stored.trees[i];

        shortest = tree->share > 0 ? nf_min(shortest, tree->round_trip) : shortest;
        longest = nf_max(longest, tree->round_trip);
    }
    if (longest == 0)
        return;
    printf("  round trip  %s", nf_show_time(nf_seconds(longest)).text);
    if (shortest < longest)
        printf(", and %s for small operations", nf_show_time(nf_seconds(shortest)).text);
    putchar('\n');
    if (job->memory > 0)
        printf("  memory      %.1f MiB at %s, the most at any aggregator\n", job->memory / NF_MIB,
               nf_topo_name(topology, job->memory_at));
}

static void print_job(struct nf_audit *audit, const struct nf_audit *ring, uint32_t index)
{
    const struct nf_topo_job *asked = &audit->topology->jobs.at[index];
    const struct nf_audited_job *job = &audit->jobs[index];

    printf("Job %s: %s of %u workers\n", nf_cli_printable(asked->name).message,
           asked->reduces ? "a reduce" : "an allreduce", asked->workers.count);
    printf("  rate        %s, %.1f%% of the proven bound of %s%s\n", nf_show_rate(job->rate).text,
           100 * job->rate / job->bound, nf_show_rate(job->bound).text,
           audit->topology->circuits.count > 0 ? " on these circuits" : "");
    printf("  gain        %.2fx over a ring%s (%s)\n", job->rate / ring->jobs[index].rate,
           asked->workers_fold ? "" : ", which without workers_fold sends straight to the servers",
           nf_show_rate(ring->jobs[index].rate).text);
    printf("  bottleneck  %s", nf_limit_name(audit, job->bottleneck));
    if (job->as_full > 0)
        printf(", and %u more as full", job->as_full);
    putchar('\n');
    print_round_trips(audit->topology, job);
    print_trees(&job->stored);
    if (job->ambiguous > 0 && audit->topology->routing == NF_ROUTING_STATIC)
        printf("  note        %u edges have several shortest routes. If switches hash over those, "
               "plan with --routing ecmp\n",
               job->ambiguous);
    if (nf_network_caveat(job))
        printf("  note        %s\n", nf_network_caveat(job));
    putchar('\n');
}

static void print_advice(const struct nf_topology *topology, struct nf_advice advice)
{
    if (advice.node != NF_NONE)
        printf("One more aggregator would help most on %s: %.2fx the best plan's rate",
               nf_topo_name(topology, advice.node), advice.gain);
    else
        printf("One more aggregator would not help");
    if (advice.tried < advice.places)
        printf(" (of %u places, the %u with the most traffic were tried)", advice.places,
               advice.tried);
    puts(".");
}

static void print_circuits(const struct nf_topology *topology)
{
    for (const struct nf_topo_link *link = topology->links.at;
         link < topology->links.at + topology->links.count; link++) {
        if (link->circuits > 0)
            printf(
                "  %s and %s: %u of %s\n", nf_topo_name(topology, link->ends[0]),
                nf_topo_name(topology, link->ends[1]), link->circuits,
                nf_show_rate((double)nf_circuit_rate(topology, link->ends[0], link->ends[1])).text);
    }
    putchar('\n');
}

static bool explain(struct nf_planner *planner, struct nf_audit *audit, struct nf_error *error)
{
    struct nf_audit *ring = nf_planner_run(planner, "ring", error);

    if (ring && audit->topology->circuits.count > 0) {
        puts("Circuits");
        print_circuits(audit->topology);
    }
    for (uint32_t i = 0; ring && i < audit->topology->jobs.count; i++)
        print_job(audit, ring, i);
    if (ring)
        print_advice(audit->topology, nf_planner_advise(planner, audit));
    nf_audit_destroy(ring);
    return ring != NULL;
}

static bool save_drawing(const struct nf_audit *audit, const char *path, struct nf_error *error)
{
    char *svg = nf_draw(audit, error);
    struct nf_output output = {0};
    bool written = svg && nf_output_open(&output, path, 0, error) &&
                   nf_output_append(&output, svg, strlen(svg), error) &&
                   nf_output_commit(&output, NF_REPLACING, error);

    nf_output_close(&output);
    free(svg);
    return written;
}

static int plan_once(const char *source, const struct nf_network_flags *flags, const char *svg,
                     bool json)
{
    struct nf_topology *topology = nf_network_load(&nf_command_plan, source, flags);
    struct nf_audit *audit = NULL;
    struct nf_error error;

    struct nf_planner *planner = nf_network_planner(topology, flags, &error);
    if (planner && flags->plan)
        audit = nf_network_plan(topology, flags, &error);
    else if (planner)
        audit =
            nf_planner_run(planner, flags->algorithms[0] ? flags->algorithms[0] : "best", &error);
    bool ok = audit && nf_planner_bound(planner, audit, &error) &&
              (!svg || save_drawing(audit, svg, &error));
    if (ok && json) {
        nf_cli_print_json(json_incref(audit->plan));
    } else if (ok && !(svg && strcmp(svg, "-") == 0)) {
        printf(flags->plan ? "The plan passes the check.\n\n" : "%s", "");
        ok = explain(planner, audit, &error);
    }
    nf_audit_destroy(audit);
    nf_planner_destroy(planner);
    nf_topology_destroy(topology);
    return ok ? NF_EXIT_OK : nf_cli_fail(error.message);
}

static int run(int argc, char **argv)
{
    struct nf_arguments arguments = {.wanted = 1};
    struct nf_network_flags flags = NF_NETWORK_FLAGS_DEFAULT;
    const char *svg = NULL;
    uint64_t seeds = 1;
    bool compare = false;
    bool csv = false;
    bool json = false;
    const struct nf_option options[] = {
        NF_PLANNER_OPTIONS(flags),
        {"check", 0, "FILE", "verify and rate this plan, in place of making one",
         .text = &flags.plan},
        {"svg", 0, "FILE", "draw the link loads and the trees there", .text = &svg},
        {"json", 0, NULL, "print the plan, or the comparison, as JSON", .flag = &json},
        {"compare", 0, NULL, "tabulate all the algorithms, and each --algo exec:PROGRAM",
         .flag = &compare},
        {"seeds", 0, "N", "compare over this many seeds (1)", .count = &seeds, .low = 1,
         .high = NF_MIB},
        {"csv", 0, NULL, "print the comparison as CSV: a row for each seed, algorithm and job",
         .flag = &csv},
        NF_TOPOLOGY_OPTIONS(flags),
        {0},
    };

    nf_cli_parse(&nf_command_plan, options, argc, argv, &arguments);
    nf_network_check_flags(&nf_command_plan, &flags, compare);
    if (!compare && (csv || seeds > 1))
        return nf_cli_misuse(&nf_command_plan, "--csv and --seeds need --compare");
    if (compare && (svg || flags.plan))
        return nf_cli_misuse(&nf_command_plan, "--svg and --check do not go with --compare");
    if (csv && json)
        return nf_cli_misuse(&nf_command_plan, "--json and --csv do not go together");
    if (compare)
        return nf_compare(arguments.operands[0], flags, seeds,
                          json  ? NF_JSON
                          : csv ? NF_CSV
                                : NF_PLAIN);
    return plan_once(arguments.operands[0], &flags, svg, json);
}

const struct nf_command nf_command_plan = {
    .name = "plan",
    .summary = "choose the trees, shares and routes for a topology's jobs",
    .usage = "TOPOLOGY [OPTION...]",
    .about =
        "Prints each job's rate, its bottleneck, and where one more aggregator would help. A job\n"
        "runs on the plan that --json prints, if NETFOLD_PLAN names the file.\n\n" NF_TOPOLOGY_HELP,
    .example = "netfold plan leafspine:leaves=4,spines=2,hosts=8,rate=25G,uplink=40G,agg=leaf",
    .run = run,
};
