#include "sim/sim.h"

#include "sim/host.h"

#include <inttypes.h>
#include <stdlib.h>

#define TIME_LIMIT (36000 * NF_SECOND) /* simulated; past it, the job counts as hung */

struct sim {
    struct nf_sim_world world;
    struct nf_sim_host **hosts;
};

static bool set_up(struct sim *sim, const struct nf_scenario *scenario, struct nf_error *error)
{
    struct nf_sim_world *world = &sim->world;

    world->scenario = scenario;
    world->random = nf_mix(scenario->seed + 2);
    if (!nf_scenario_plan(scenario, &world->plan, error))
        return false;
    world->network = (struct nf_sim_network){
        .links = scenario->links,
        .ranks = scenario->ranks,
        .random = nf_mix(scenario->seed + 3),
        .events = &world->events,
        .ports = calloc(scenario->ranks, sizeof(struct nf_sim_port)),
    };
    world->calls = calloc(scenario->operations, sizeof *world->calls);
    sim->hosts = calloc(world->plan.hosts, sizeof(struct nf_sim_host *));
    if (!world->network.ports || !world->calls || !sim->hosts)
        return nf_fail_memory(error);
    for (uint32_t i = 0; i < scenario->operations; i++) {
        if (!nf_sim_call_draw(&world->calls[i], scenario, i))
            return nf_fail_memory(error);
    }
    for (uint32_t i = 0; i < world->plan.hosts; i++) {
        sim->hosts[i] = nf_sim_host_create(world, i);
        if (!sim->hosts[i])
            return nf_fail_memory(error);
    }
    return true;
}

static void tear_down(struct sim *sim)
{
    struct nf_sim_world *world = &sim->world;

    for (uint32_t i = 0; sim->hosts && i < world->plan.hosts; i++)
        nf_sim_host_destroy(sim->hosts[i]);
    for (uint32_t i = 0; world->calls && i < world->scenario->operations; i++)
        free(world->calls[i].expected);
    free(sim->hosts);
    free(world->calls);
    free(world->network.ports);
    nf_events_free(&world->events);
    nf_plan_free(&world->plan);
}

static bool play(struct sim *sim, nf_time *now, struct nf_error *error)
{
    struct nf_sim_world *world = &sim->world;
    struct nf_event event;

    while (world->ranks_finished < world->plan.ranks) {
        if (*now > TIME_LIMIT || !nf_events_pop(&world->events, &event))
            return nf_fail(error, NETFOLD_ERR_NETWORK, "the job hangs: %u of %u ranks finished",
                           world->ranks_finished, world->plan.ranks);
        *now = event.at;
        if (event.kind == NF_EVENT_AT_SWITCH)
            nf_sim_network_forward(&world->network, event);
        else
            nf_sim_host_handle(sim->hosts[event.host], event);
        if (world->events.out_of_memory)
            return nf_fail_memory(error);
        if (world->failure.status != NETFOLD_OK) {
            *error = world->failure;
            return false;
        }
    }
    return true;
}

/* The bytes that the nodes fold if each contribution counts once. A collective that only copies has
 * payload on some of the edges, so it counts for all or nothing, as the caller says. */
static uint64_t bytes_to_fold(const struct nf_sim_world *world, bool with_copies)
{
    const struct nf_plan *plan = &world->plan;
    uint64_t total = 0;

    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        uint64_t children = 0;

        for (uint32_t host = 0; host < plan->hosts; host++)
            children += nf_plan_children(plan, lane, host);
        for (uint32_t i = 0; i < world->scenario->operations; i++) {
            struct nf_operation operation = world->calls[i].shape;

            if (nf_operation_copies(&operation) && !with_copies)
                continue;
            nf_operation_lay_out(&operation, 0, plan->ranks);
            nf_operation_prepare(&operation, plan, i + 1);
            struct nf_span stripe = nf_operation_stripe(&operation, lane);
            total += children * (nf_min(stripe.end * plan->block, operation.bytes) -
                                 nf_min(stripe.first * plan->block, operation.bytes));
        }
    }
    return total;
}

static bool audit(const struct sim *sim, struct nf_sim_report *report, struct nf_error *error)
{
    const struct nf_sim_world *world = &sim->world;
    const struct nf_sim_links *links = &world->scenario->links;
    struct nf_counters *total = &report->counters;

    report->packets = world->network.packets;
    report->dropped = world->network.dropped;
    for (uint32_t i = 0; i < world->plan.hosts; i++) {
        const struct nf_counters *counters = nf_sim_host_counters(sim->hosts[i]);
#define X(name, help) total->name += counters->name;
        NF_NODE_COUNTERS(X)
        NF_RANK_COUNTERS(X)
#undef X
    }
    uint64_t least = bytes_to_fold(world, false);
    uint64_t most = bytes_to_fold(world, true);
    if (!world->scenario->mismatch && (total->folded_bytes < least || total->folded_bytes > most))
        return nf_fail(error, NETFOLD_ERR_MISMATCH,
                       "%" PRIu64 " bytes were folded, not %" PRIu64 " to %" PRIu64,
                       total->folded_bytes, least, most);
    if (report->dropped == 0 && links->reordering == 0 && links->duplication == 0 &&
        total->resent_bytes > 0)
        return nf_fail(error, NETFOLD_ERR_MISMATCH,
                       "%" PRIu64 " bytes were sent again, but none was lost", total->resent_bytes);
    return true;
}

bool nf_sim_run(const struct nf_scenario *scenario, struct nf_sim_report *report,
                struct nf_error *error)
{
    struct sim sim = {0};

    *report = (struct nf_sim_report){0};
    bool ok = set_up(&sim, scenario, error) && play(&sim, &report->time, error) &&
              audit(&sim, report, error);
    tear_down(&sim);
    return ok;
}
