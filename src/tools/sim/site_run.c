#include "tools/sim/site_run.h"

#include <unistd.h>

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

static void sum_up(const struct nf_scenario *scenario, struct nf_site_outcome *outcome)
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

bool nf_site_run(const struct nf_site_run *run, struct nf_site_outcome *outcome,
                 struct nf_error *error)
{
    struct nf_arena arena = {0};
    struct nf_sim_site site = nf_sim_site(run->topology, run->job, run->audited, &arena);
    uint32_t operations = run->operations ? run->operations : run->audited ? 1 : 2;
    struct nf_scenario *scenario = &outcome->scenario;

    *outcome = (struct nf_site_outcome){
        nf_sim_site_scenario(&site, run->bytes ? run->bytes : 4 * NF_MIB, operations),
        .planned = run->audited ? run->audited->rate : 0};
    scenario->seed = run->seed;
    scenario->flows = (uint32_t)nf_max(run->flows, 1);
    scenario->collective = run->job->reduces ? NF_REDUCE : NF_ALLREDUCE;
    scenario->progress = run->progress;
    scenario->context = run->context;
    bool ok = fits_in_memory(scenario, error) && nf_sim_run(scenario, &outcome->report, error);
    if (ok)
        sum_up(scenario, outcome);
    scenario->site = NULL;
    nf_arena_free(&arena);
    return ok;
}
