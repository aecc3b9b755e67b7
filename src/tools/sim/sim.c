#include "tools/sim/sim.h"

#include "tools/sim/aggregator.h"
#include "tools/sim/audit.h"
#include "tools/sim/controller.h"
#include "tools/sim/plans.h"
#include "tools/sim/program.h"
#include "tools/sim/rank.h"
#include "tools/sim/site.h"

#include <stdio.h>
#include <string.h>

#define FIRST_MOMENT (1000 * NF_SECOND) /* A real clock is never 0, which often means "never". */
#define TIMEOUT_DEFAULT (480 * NF_SECOND)
#define TIMEOUTS_TO_HANG 75
#define EVENTS_TO_PROGRESS 65536

/* ---- Setting up ---- */

/* Each daemon has a machine of its own, after those of the ranks. */
static void place_hosts(struct nf_sim_world *world)
{
    const uint32_t *machines = nf_scenario_machines(world->scenario, &world->arena);
    uint32_t count = 0;

    world->network.places = NF_NEW(&world->arena, struct nf_sim_place, world->host_count);
    for (uint32_t i = 0; i < world->host_count; i++) {
        uint32_t machine = i < world->scenario->ranks ? machines[i] : count;

        world->network.places[i] = (struct nf_sim_place){machine, UINT32_MAX};
        count = (uint32_t)nf_max(count, machine + 1);
    }
}

static void create_daemon(struct nf_sim_world *world, uint32_t number)
{
    uint32_t index = number - world->scenario->ranks;
    struct nf_endpoint *endpoint = &world->daemons[index];

    if (index < world->scenario->aggregators)
        nf_sim_aggregator_create(world, number, world->now);
    else
        nf_sim_controller_create(world, number, world->now);
    *endpoint = (struct nf_endpoint){"", 1, {world->hosts[number]->address}};
    snprintf(endpoint->name, sizeof endpoint->name, "%s",
             nf_address_format(endpoint->addresses).text);
}

/* Ranks that have exchanged their peer info listen already, so a late one is like a frozen one. */
static void create_rank(struct nf_sim_world *world, uint32_t number)
{
    nf_time starts_at =
        world->now + nf_draw_below(&world->control_random, world->scenario->start_spread + 1);

    nf_sim_rank_create(world, number, starts_at);
    if (!world->table)
        return;
    world->hosts[number]->frozen_until = starts_at + 1;
    memcpy(world->table->data + (size_t)number * NF_PEER_INFO_SIZE,
           nf_sim_rank_info(world->hosts[number]), NF_PEER_INFO_SIZE);
}

void nf_sim_init(struct nf_sim *sim, const struct nf_scenario *scenario)
{
    struct nf_sim_world *world = &sim->world;
    uint32_t daemons = scenario->aggregators + scenario->controller;

    *sim = (struct nf_sim){.faults = {world}, .progress_at = FIRST_MOMENT};
    *world = (struct nf_sim_world){
        .scenario = scenario,
        .now = FIRST_MOMENT,
        .timeout = scenario->timeout ? scenario->timeout : TIMEOUT_DEFAULT,
        .network = {.links = scenario->links,
                    .random = nf_mix(scenario->seed + 3),
                    .hello_random = nf_mix(scenario->seed + 7),
                    .queues_hellos = scenario->staggered,
                    .events = &world->events},
        .data_random = nf_mix(scenario->seed + 2),
        .control_random = nf_mix(scenario->seed + 8),
        .host_count = scenario->ranks + daemons,
        .jobs = {{*scenario}},
        .calm_at = scenario->meets ? 0 : FIRST_MOMENT + scenario->start_spread,
    };
    world->hosts = NF_NEW(&world->arena, struct nf_sim_host *, world->host_count);
    world->daemons = NF_NEW(&world->arena, struct nf_endpoint, daemons);
    world->plans = nf_sim_plans_create(world);
    if (!scenario->meets)
        world->table = nf_need(nf_blob_create(NULL, (size_t)scenario->ranks * NF_PEER_INFO_SIZE));
    if (!scenario->site)
        nf_sim_network_lay_star(&world->network, scenario->ranks);
    place_hosts(world);
    for (uint32_t i = scenario->ranks; i < world->host_count; i++)
        create_daemon(world, i);
    for (uint32_t i = 0; i < scenario->ranks; i++)
        create_rank(world, i);
}

void nf_sim_free(struct nf_sim *sim)
{
    struct nf_sim_world *world = &sim->world;

    for (uint32_t i = 0; i < world->host_count; i++)
        nf_sim_host_stop(world->hosts[i], true, NF_NEVER);
    for (struct nf_sim_job *job = world->jobs; job < world->jobs + NF_LENGTH(world->jobs); job++) {
        for (uint32_t i = 0; job->calls && i < job->scenario.operations; i++)
            nf_sim_call_release(&job->calls[i]);
        nf_peer_table_free(&job->peers);
    }
    nf_sim_channels_free(world);
    nf_sim_nonces_free(&world->nonces);
    nf_sim_plans_free(world->plans);
    nf_blob_release(world->table);
    nf_events_free(&world->events);
    nf_arena_free(&world->network.arena);
    nf_arena_free(&world->arena);
}

/* ---- The figures ---- */

/* A block crosses about one edge for each host, up and down. */
static void show_progress(const struct nf_sim_world *world)
{
    const struct nf_scenario *scenario = world->scenario;
    double blocks = (double)scenario->operations * (double)scenario->bytes / scenario->block;
    double fraction = (double)world->network.packets / (2 * blocks * world->host_count);

    scenario->progress(scenario->context, fraction < 0.99 ? fraction : 0.99);
}

static uint64_t hash_of(const struct nf_sim_call *call)
{
    uint64_t hash = 0;

    for (uint64_t i = 0; call->inexact && i < call->shape.count * nf_type_size(call->shape.type);
         i++)
        hash = nf_mix(hash + (uint8_t)call->expected[i]);
    return hash;
}

static void measure(struct nf_sim *sim)
{
    const struct nf_sim_world *world = &sim->world;
    const struct nf_sim_site *site = world->scenario->site;
    struct nf_sim_report *report = &sim->report;

    sim->is_measured = true;
    report->time = world->now - world->began_at;
    report->last_time = world->now - nf_max(world->last_started_at, world->began_at);
    report->packets = world->network.packets;
    report->dropped = world->network.dropped;
    report->hash = world->jobs[0].finished > 0 ? hash_of(world->jobs[0].calls) : 0;
    for (uint32_t i = 0; site && world->network.queues && i < 2 * site->topology->links.count; i++)
        site->arc_bytes[i] = world->network.queues[i].bytes;
    for (uint32_t i = 0; i < world->host_count; i++)
        nf_sim_add_counters(world->hosts[i], &report->counters);
}

static void complete_report(struct nf_sim *sim)
{
    const struct nf_sim_world *world = &sim->world;
    struct nf_sim_report *report = &sim->report;

    if (!sim->is_measured)
        measure(sim);
    report->tally = world->tally;
    for (uint32_t i = 0; i < world->host_count; i++) {
        struct nf_counters counters = {0};

        nf_sim_add_counters(world->hosts[i], &counters);
        report->tally.failovers = nf_max(report->tally.failovers, counters.failovers);
        report->tally.replans = nf_max(report->tally.replans, counters.replans);
        report->most_tables = nf_max(report->most_tables, world->hosts[i]->tables_sent);
    }
}

/* ---- Running ---- */

static void begin_together(struct nf_sim_world *world)
{
    for (uint32_t i = 0; i < world->host_count; i++) {
        world->hosts[i]->next_operation_at = world->now + nf_sim_draw_stall(world);
        nf_sim_host_wake_data(world->hosts[i], world->now);
    }
}

static void follow_job(struct nf_sim *sim)
{
    struct nf_sim_world *world = &sim->world;
    const struct nf_scenario *scenario = world->scenario;
    const struct nf_sim_job *job = world->jobs;

    if (!sim->has_begun && job->joined >= (scenario->staggered ? 1 : scenario->ranks)) {
        sim->has_begun = true;
        world->began_at = world->now;
        if (!scenario->staggered)
            begin_together(world);
    }
    if (!sim->is_measured && job->finished == scenario->ranks) {
        measure(sim);
        for (uint32_t rank = 0; !scenario->staggered && rank < scenario->ranks; rank++)
            nf_sim_host_wake_control(world->hosts[rank], world->now);
    }
}

/* Returns false if there is none. */
static bool handle_event(struct nf_sim_world *world)
{
    struct nf_event event;

    if (!nf_events_pop(&world->events, &event))
        return false;
    world->now = event.at;
    if (event.kind == NF_EVENT_HOP)
        nf_sim_network_forward(&world->network, event);
    else if (event.kind >= NF_EVENT_SEGMENT)
        nf_sim_channel_handle(event);
    else
        nf_sim_host_handle(world->hosts[event.host], event);
    return true;
}

/* With a window of one block, a job on a very bad network is slow. But it sends new blocks. */
static bool is_late(struct nf_sim *sim)
{
    const struct nf_sim_world *world = &sim->world;
    struct nf_counters counters = {0};

    if (world->now - sim->progress_at <= TIMEOUTS_TO_HANG * world->timeout)
        return false;
    for (uint32_t i = 0; i < world->host_count; i++)
        nf_sim_add_counters(world->hosts[i], &counters);
    if (counters.contributed_bytes == sim->contributed_bytes)
        return true;
    sim->contributed_bytes = counters.contributed_bytes;
    sim->progress_at = world->now;
    return false;
}

bool nf_sim_step(struct nf_sim *sim)
{
    struct nf_sim_world *world = &sim->world;
    const struct nf_scenario *scenario = world->scenario;

    if (world->ranks_ended == scenario->ranks || world->failure.status != NETFOLD_OK)
        return false;
    if (is_late(sim) || !handle_event(world))
        NF_SIM_FAIL(world, "the job hangs: of %u ranks, %u have joined, %u finished and %u ended",
                    scenario->ranks, world->jobs[0].joined, world->jobs[0].finished,
                    world->ranks_ended);
    follow_job(sim);
    if (scenario->faults > 0)
        nf_sim_faults_step(&sim->faults);
    return true;
}

bool nf_sim_finish(struct nf_sim *sim, struct nf_error *error)
{
    struct nf_sim_world *world = &sim->world;

    for (uint64_t count = 0; nf_sim_step(sim); count++) {
        if (count % EVENTS_TO_PROGRESS == 0 && world->scenario->progress)
            show_progress(world);
    }
    complete_report(sim);
    while (world->failure.status == NETFOLD_OK && !is_late(sim) && handle_event(world))
        continue; /* The daemons hear the last of the job. */
    if (world->failure.status == NETFOLD_OK)
        nf_sim_audit(world, &sim->report);
    *error = world->failure;
    return error->status == NETFOLD_OK;
}

bool nf_sim_run(const struct nf_scenario *scenario, struct nf_sim_report *report,
                struct nf_error *error)
{
    struct nf_sim sim;

    nf_sim_init(&sim, scenario);
    bool ok = nf_sim_finish(&sim, error);
    *report = sim.report;
    nf_sim_free(&sim);
    return ok;
}
