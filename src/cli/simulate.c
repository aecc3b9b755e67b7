#include "cli/simulate.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "tools/sim/site_run.h"
#include "util/meter.h"

#include <inttypes.h>

static void show_progress(void *progress, double fraction)
{
    nf_meter_show(progress, fraction);
}

static void print_outcome(const struct nf_topology *topology, const struct nf_site_outcome *outcome)
{
    const struct nf_scenario *scenario = &outcome->scenario;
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

static json_t *describe(const struct nf_site_outcome *outcome)
{
    const struct nf_scenario *scenario = &outcome->scenario;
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

static bool run_job(const struct nf_topology *topology, const struct nf_topo_job *job,
                    const struct nf_audited_job *audited, const struct nf_simulation *simulation,
                    struct nf_error *error)
{
    struct nf_meter progress = {"simulation", nf_now()};
    struct nf_site_run run = {
        .topology = topology,
        .job = job,
        .audited = audited,
        .seed = simulation->flags.planner.seed,
        .bytes = simulation->bytes,
        .operations = (uint32_t)simulation->operations,
        .flows = (uint32_t)simulation->lanes,
        .progress = show_progress,
        .context = &progress,
    };
    struct nf_site_outcome outcome;

    if (audited && nf_network_caveat(audited))
        nf_log("warning: %s", nf_network_caveat(audited));
    bool ok = nf_site_run(&run, &outcome, error);
    nf_meter_show(&progress, 1);
    if (ok && simulation->json)
        nf_cli_print_json(describe(&outcome));
    else if (ok)
        print_outcome(topology, &outcome);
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
