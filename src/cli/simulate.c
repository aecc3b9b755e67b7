#include "cli/simulate.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "tools/sim/sim.h"
#include "tools/sim/site.h"
#include "util/meter.h"

#include <inttypes.h>
#include <unistd.h>

struct outcome {
    struct nf_sim_report report;
    double rate;
    double planned; /* 0 without a plan */
    uint64_t link_bytes;
    uint32_t busiest; /* arc, by how long it was sending */
    double busy;      /* that, over the whole time */
};

static void show_progress(void *progress, double fraction)
{
    nf_meter_show(progress, fraction);
}

static void sum_up(const struct nf_scenario *scenario, struct outcome *outcome)
{
    const struct nf_sim_site *site = scenario->site;

    outcome->rate = 8 * (double)scenario->bytes / nf_seconds(outcome->report.last_time);
    for (uint32_t arc = 0; arc < 2 * site->topology->links.count; arc++) {
        double busy = 8 * (double)site->arc_bytes[arc] / (double)nf_arc_rate(site->topology, arc) /
                      nf_seconds(outcome->report.time);

        outcome->link_bytes += site->arc_bytes[arc];
        outcome->busiest = busy > outcome->busy ? arc : outcome->busiest;
        outcome->busy = busy > outcome->busy ? busy : outcome->busy;
    }
}

static void print_outcome(const struct nf_scenario *scenario, const struct outcome *outcome)
{
    const struct nf_topology *topology = scenario->site->topology;
    const struct nf_sim_report *report = &outcome->report;

    printf("Simulated: %s of %s on %u ranks and %u aggregators. Every result is right.\n",
           nf_collective_name(scenario->collective), nf_spell_size(scenario->bytes).text,
           scenario->ranks, scenario->aggregators);
    printf("  time     %.3f ms", 1e3 * nf_seconds(report->last_time));
    if (scenario->operations > 1)
        printf(" for the last of %u; all took %.3f ms", scenario->operations,
               1e3 * nf_seconds(report->time));
    printf("\n  rate     %s", nf_show_rate(outcome->rate).text);
    if (outcome->planned > 0)
        printf(", %.1f%% of the planned %s", 100 * outcome->rate / outcome->planned,
               nf_show_rate(outcome->planned).text);
    printf("\n  traffic  %.1f MB over all links, in %" PRIu64 " packets; %" PRIu64
           " were lost, and %" PRIu64 " bytes sent again\n",
           (double)outcome->link_bytes / 1e6, report->packets, report->dropped,
           report->counters.resent_bytes);
    if (outcome->busy > 0)
        printf("  busiest  the link from %s to %s, %.1f%% of the time\n",
               nf_topo_name(topology, nf_arc_from(topology, outcome->busiest)),
               nf_topo_name(topology, nf_arc_to(topology, outcome->busiest)), 100 * outcome->busy);
}

static json_t *describe(const struct nf_scenario *scenario, const struct outcome *outcome)
{
    const struct nf_sim_report *report = &outcome->report;

    return json_pack("{si sb si si sI si sf sf sI so sI sI sI sI}", "version", 1, "simulated", true,
                     "ranks", (int)scenario->ranks, "aggregators", (int)scenario->aggregators,
                     "bytes", (json_int_t)scenario->bytes, "operations", (int)scenario->operations,
                     "seconds", nf_seconds(report->last_time), "total_seconds",
                     nf_seconds(report->time), "rate_bps", (json_int_t)outcome->rate, "planned_bps",
                     outcome->planned > 0 ? json_integer((json_int_t)outcome->planned)
                                          : json_null(),
                     "link_bytes", (json_int_t)outcome->link_bytes, "packets",
                     (json_int_t)report->packets, "dropped", (json_int_t)report->dropped,
                     "resent_bytes", (json_int_t)report->counters.resent_bytes);
}

/* Every rank has its own vector. */
static bool fits_in_memory(const struct nf_scenario *scenario, struct nf_error *error)
{
    double memory = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    double needed = (double)scenario->bytes * (scenario->ranks + scenario->operations);

    return needed < 0.75 * memory ||
           nf_fail(error, NETFOLD_ERR_INVALID,
                   "the vectors of %u ranks take %.1f GB, and this machine has %.1f: lower --bytes",
                   scenario->ranks, needed / 1e9, memory / 1e9);
}

static bool run_job(const struct nf_topology *topology, const struct nf_topo_job *job,
                    const struct nf_audited_job *audited, const struct nf_simulation *simulation,
                    struct nf_error *error)
{
    struct nf_arena arena = {0};
    struct nf_sim_site site = nf_sim_site(topology, job, audited, &arena);
    uint64_t operations = simulation->operations ? simulation->operations : audited ? 1 : 2;
    uint64_t bytes = simulation->bytes ? simulation->bytes : 4 * NF_MIB;
    struct nf_scenario scenario = nf_sim_site_scenario(&site, bytes, (uint32_t)operations);
    struct nf_meter progress = {"simulation", nf_now()};
    struct outcome outcome = {.planned = audited ? audited->rate : 0};

    if (audited && nf_network_caveat(audited))
        nf_log("warning: %s", nf_network_caveat(audited));
    scenario.seed = simulation->flags.planner.seed;
    scenario.flows = (uint32_t)nf_max(simulation->lanes, 1);
    scenario.collective = job->reduces ? NF_REDUCE : NF_ALLREDUCE;
    scenario.progress = show_progress;
    scenario.context = &progress;
    bool ok = fits_in_memory(&scenario, error) && nf_sim_run(&scenario, &outcome.report, error);
    nf_meter_show(&progress, 1);
    if (ok)
        sum_up(&scenario, &outcome);
    if (ok && simulation->json)
        nf_cli_print_json(describe(&scenario, &outcome));
    else if (ok)
        print_outcome(&scenario, &outcome);
    nf_arena_free(&arena);
    return ok;
}

int nf_simulate(const char *source, const struct nf_simulation *simulation)
{
    const struct nf_network_flags *flags = &simulation->flags;
    struct nf_topology *topology = nf_network_load(&nf_command_sim, source, flags);
    struct nf_audit *audit = NULL;
    struct nf_error error;

    if (topology->conditions.flow_rate > 0)
        nf_log("warning: the simulator does not cap flows, so flow= has no effect");
    uint32_t job = nf_network_job(topology, flags, &error);
    bool ok = job != NF_NONE && nf_topo_check_rates(topology, &error) &&
              nf_network_wire(topology, flags, &error) && nf_topo_check_paths(topology, &error) &&
              (flags->no_plan || (audit = nf_network_plan(topology, flags, &error))) &&
              run_job(topology, &topology->jobs.at[job], audit ? &audit->jobs[job] : NULL,
                      simulation, &error);
    nf_audit_destroy(audit);
    nf_topology_destroy(topology);
    return ok ? NF_EXIT_OK : nf_cli_fail(error.message);
}
