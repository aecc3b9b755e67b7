#include "tools/sim/sim.h"

#include "tools/sim/site.h"

#include <inttypes.h>
#include <stdlib.h>

#define PROGRESS_EVERY 65536           /* events */
#define TIME_LIMIT (36000 * NF_SECOND) /* simulated; past it, the job counts as hung */

struct sim {
    struct nf_sim_world world;
    struct nf_sim_host **hosts;
    uint32_t host_count;
    struct nf_sim_leader leader;
};

static bool set_up(struct sim *sim, const struct nf_scenario *scenario, struct nf_error *error)
{
    struct nf_sim_world *world = &sim->world;

    world->scenario = scenario;
    world->random = nf_mix(scenario->seed + 2);
    world->machines = nf_scenario_machines(scenario);
    if (!world->machines)
        return nf_fail_memory(error);
    if (!nf_scenario_plan(scenario, world->machines, &world->plan, error))
        return false;
    world->network = (struct nf_sim_network){
        .links = scenario->links,
        .plan = &world->plan,
        .random = nf_mix(scenario->seed + 3),
        .events = &world->events,
    };
    if (scenario->site)
        nf_sim_site_lay(scenario->site, &world->network);
    else
        nf_sim_network_lay_star(&world->network);
    world->calls = calloc(scenario->operations, sizeof *world->calls);
    sim->hosts = calloc(world->plan.hosts, sizeof(struct nf_sim_host *));
    if (!world->calls || !sim->hosts)
        return nf_fail_memory(error);
    sim->host_count = world->plan.hosts;
    sim->leader = (struct nf_sim_leader){world, sim->hosts};
    for (uint32_t i = 0; i < scenario->operations; i++) {
        if (!nf_sim_call_draw(&world->calls[i], scenario, &world->plan, i))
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

    for (uint32_t i = 0; i < sim->host_count; i++)
        nf_sim_host_destroy(sim->hosts[i]);
    for (uint32_t i = 0; world->calls && i < world->scenario->operations; i++)
        nf_sim_call_release(&world->calls[i]);
    free(sim->hosts);
    free(world->calls);
    nf_arena_free(&world->network.arena);
    nf_events_free(&world->events);
    nf_sim_leader_release(&sim->leader);
    nf_plan_free(&world->plan);
    free(world->machines);
}

/* A block crosses about one edge for each host, up and down. */
static void show_progress(const struct nf_sim_world *world)
{
    const struct nf_scenario *scenario = world->scenario;
    double blocks = (double)scenario->operations * (double)scenario->bytes / scenario->block;
    double fraction = (double)world->network.packets / (2 * blocks * world->plan.hosts);

    scenario->progress(scenario->context, fraction < 0.99 ? fraction : 0.99);
}

/* A rank that has failed takes no part in a failover. In a real job, its error reaches the others.
 */
static bool has_ended(const struct sim *sim)
{
    return sim->world.ranks_finished == sim->world.plan.ranks ||
           (sim->world.mismatch_seen && sim->leader.step != NF_SIM_IDLE);
}

static bool play(struct sim *sim, nf_time *now, struct nf_error *error)
{
    struct nf_sim_world *world = &sim->world;
    struct nf_event event;

    for (uint64_t count = 0; !has_ended(sim); count++) {
        if (count % PROGRESS_EVERY == 0 && world->scenario->progress)
            show_progress(world);
        if (*now > TIME_LIMIT || !nf_events_pop(&world->events, &event))
            return nf_fail(error, NETFOLD_ERR_NETWORK, "the job hangs: %u of %u ranks finished",
                           world->ranks_finished, world->plan.ranks);
        *now = event.at;
        if (event.kind == NF_EVENT_HOP)
            nf_sim_network_forward(&world->network, event);
        else if (event.kind == NF_EVENT_STEP)
            nf_sim_leader_reach(&sim->leader, event);
        else
            nf_sim_host_handle(sim->hosts[event.host], event);
        if (world->scenario->upsets > 0)
            nf_sim_leader_watch(&sim->leader, event.host, *now);
        if (world->events.out_of_memory)
            return nf_fail_memory(error);
        if (world->failure.status != NETFOLD_OK) {
            *error = world->failure;
            return false;
        }
    }
    return true;
}

/* The bytes that the nodes fold for a plain operation, if each contribution counts once. */
static uint64_t bytes_to_fold(const struct nf_plan *plan, const struct nf_operation *operation,
                              const uint64_t *children)
{
    uint64_t total = 0;

    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        struct nf_span stripe = nf_operation_stripe(operation, lane);

        for (uint64_t i = 0; i < nf_span_size(stripe); i++)
            total += children[lane] * nf_span_size(nf_operation_block(operation, stripe, i));
    }
    return total;
}

/* The least and the most bytes that all nodes may fold. A task, or a collective that only copies,
 * has payload on some of the edges. For coded, sparse and measured ones, only the result shows a
 * contribution counted twice. */
static struct nf_span folding_bounds(const struct nf_sim_world *world)
{
    const struct nf_plan *plan = &world->plan;
    uint64_t children[NF_LANES_MAX] = {0};
    struct nf_span bounds = {0};

    for (uint32_t i = 0; i < plan->lane_count * plan->hosts; i++)
        children[i / plan->hosts] += nf_plan_children(plan, i / plan->hosts, i % plan->hosts);
    for (uint32_t i = 0; i < world->scenario->operations; i++) {
        struct nf_operation operation = world->calls[i].shape;

        nf_operation_lay_out(&operation, plan, 0);
        nf_operation_prepare(&operation, plan, i + 1);
        bool plain = !operation.codec && !operation.set->measured &&
                     operation.collective != NF_SPARSE_ALLREDUCE;
        uint64_t bytes = plain ? bytes_to_fold(plan, &operation, children) : UINT32_MAX;
        bool everywhere = !nf_operation_copies(&operation) && operation.collective != NF_TASK;
        bounds.first += plain && everywhere ? bytes : 0;
        bounds.end += bytes;
    }
    return bounds;
}

static uint64_t hash_of(const struct nf_sim_call *call)
{
    uint64_t hash = 0;

    for (uint64_t i = 0; call->inexact && i < call->shape.count * nf_type_size(call->shape.type);
         i++)
        hash = nf_mix(hash + (uint8_t)call->expected[i]);
    return hash;
}

static bool audit(const struct sim *sim, struct nf_sim_report *report, struct nf_error *error)
{
    const struct nf_sim_world *world = &sim->world;
    const struct nf_sim_links *links = &world->scenario->links;
    const struct nf_sim_site *site = world->scenario->site;
    struct nf_counters *total = &report->counters;

    report->hash = hash_of(world->calls);
    report->last_time = report->time - world->last_started_at;
    for (uint32_t i = 0; site && i < 2 * site->topology->links.count; i++)
        site->arc_bytes[i] = world->network.queues[i].bytes;
    report->packets = world->network.packets;
    report->dropped = world->network.dropped;
    report->upsets = sim->leader.tally;
    for (uint32_t i = 0; i < sim->host_count; i++) {
        const struct nf_counters *counters = nf_sim_host_counters(sim->hosts[i]);
#define X(name, help) total->name += counters->name;
        NF_NODE_COUNTERS(X)
        NF_RANK_COUNTERS(X)
#undef X
    }
    /* After those, only the results show what was folded twice. */
    if (report->upsets.crashes + report->upsets.failovers + report->upsets.replans > 0)
        return true;
    struct nf_span bounds = folding_bounds(world);
    if (!world->scenario->mismatch &&
        (total->folded_bytes < bounds.first || total->folded_bytes > bounds.end))
        return nf_fail(error, NETFOLD_ERR_MISMATCH,
                       "%" PRIu64 " bytes were folded, not %" PRIu64 " to %" PRIu64,
                       total->folded_bytes, bounds.first, bounds.end);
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
