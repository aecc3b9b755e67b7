#include "planning/optics/timeline.h"

#include "base/clock.h"
#include "planning/check/replay.h"
#include "planning/optics/schedule_writer.h"
#include "planning/optics/wiring.h"
#include "util/meter.h"

#include <math.h>
#include <stdlib.h>

#define GAIN_TO_CHANGE 0.997 /* Circuits change only if the cost falls below this fraction. */
#define URGENCY 0.15         /* A job's weight falls with this power of its remaining time. */
/* The tier of jobs that are computing, which get only the ports that nobody else wants. */
#define IDLE_TIER 8
#define GENE_TIERS 3
/* The work for all decisions, in steps of about a nanosecond. A long workload gets more. */
#define STEPS 8e9
#define STEPS_A_DECISION_MIN 1e6
#define VARIATIONS_MAX 24
#define TREES_MIN 32

struct runner {
    struct nf_arena arena;
    uint32_t job;
    struct nf_footprint footprint;
    struct nf_replay replay;
};

struct timeline {
    const struct nf_workload *workload;
    struct nf_heuristic heuristic;
    struct nf_arena arena;
    struct nf_fabric fabric;
    struct nf_schedule_writer writer; /* It holds the current time. */
    uint32_t arrived;
    NF_LIST(struct runner *) running;
    struct runner **runners; /* Each job's state, while it runs. */
    bool spread_changed;     /* A job that spans several racks has arrived or ended. */
    uint32_t decisions;
    uint64_t step_limit; /* The steps that one decision may take. */
    uint64_t random;
    double completion;

    struct nf_arena decision; /* Holds the fields below. */
    nf_wiring wiring;         /* The wiring before the groups took circuits out of it. */
    struct nf_allocation allocation;
    nf_turn_groups groups;
};

static nf_time delay_of(const struct timeline *timeline)
{
    return timeline->writer.now > 0 ? timeline->workload->racks.topology->reconfigure : 0;
}

/* ---- Coming and going. Each returns whether any job did. ---- */

static bool admit(struct timeline *timeline)
{
    const struct nf_workload *workload = timeline->workload;
    uint32_t before = timeline->running.count;

    for (; timeline->arrived < workload->jobs.count; timeline->arrived++) {
        const struct nf_training *job = &workload->jobs.at[timeline->arrived];

        if (!nf_training_sends(job))
            continue;
        if (job->arrival > timeline->writer.now)
            break;
        struct runner *runner = timeline->runners[timeline->arrived] =
            NF_NEW(&timeline->arena, struct runner, 1);
        *runner = (struct runner){.job = timeline->arrived, .replay = nf_replay_start(job)};
        runner->footprint = nf_footprint_of(&timeline->fabric, &job->workers, &runner->arena);
        timeline->spread_changed |= runner->footprint.racks.count > 1;
        NF_PUSH(&timeline->arena, timeline->running, runner);
    }
    return timeline->running.count > before;
}

static bool retire(struct timeline *timeline)
{
    uint32_t before = timeline->running.count;

    timeline->running.count = 0;
    for (uint32_t i = 0; i < before; i++) {
        struct runner *runner = timeline->running.at[i];

        if (runner->replay.iterations > 0) {
            timeline->running.at[timeline->running.count++] = runner;
            continue;
        }
        timeline->completion +=
            nf_seconds(runner->replay.ready - timeline->workload->jobs.at[runner->job].arrival);
        timeline->spread_changed |= runner->footprint.racks.count > 1;
        nf_schedule_writer_stop(&timeline->writer, runner->job);
        nf_arena_free(&runner->arena);
    }
    return timeline->running.count < before;
}

/* ---- Who comes first ---- */

static double bits_left(const struct timeline *timeline, const struct runner *runner, bool in_all)
{
    double later = in_all ? (double)(runner->replay.iterations - 1) *
                                (double)timeline->workload->jobs.at[runner->job].bits
                          : 0;

    return (double)runner->replay.left / (double)NF_SECOND + later;
}

/* The remaining time is rounded to a power of four, so that weights seldom change. */
static double weight_of(const struct timeline *timeline, const struct runner *runner)
{
    const struct nf_training *job = &timeline->workload->jobs.at[runner->job];
    double period = nf_seconds(job->compute) + (double)job->bits / runner->footprint.ceiling;

    switch (timeline->heuristic.weighting) {
    case NF_BY_SIZE:
        return sqrt((double)job->bits * (double)job->iterations);
    case NF_BY_URGENCY:
        return sqrt((double)job->bits / period) *
               exp2(-2 * URGENCY * floor(log2(period * (double)runner->replay.iterations) / 2));
    case NF_IN_ORDER:
        return runner->footprint.ceiling / bits_left(timeline, runner, true);
    default:
        return 1;
    }
}

static int by_precedence(const void *first, const void *second)
{
    const struct nf_demand *a = first;
    const struct nf_demand *b = second;

    if (a->tier != b->tier)
        return nf_compare_indices(&a->tier, &b->tier);
    return a->weight != b->weight ? (a->weight < b->weight) - (a->weight > b->weight)
                                  : nf_compare_indices(&a->job, &b->job);
}

/* A job's gene for an iteration encodes its tier, and whether it keeps its circuits while it
 * computes. */
static struct nf_demand demand_of(const struct timeline *timeline, const struct runner *runner)
{
    const uint8_t *genes = timeline->heuristic.genes;
    unsigned gene =
        genes ? genes[(4 * (uint64_t)runner->job + runner->replay.iterations % 4) % (NF_GENES / 2)]
              : 0;
    nf_time lead = timeline->workload->racks.topology->reconfigure;
    bool idle = timeline->heuristic.by_phase &&
                runner->replay.ready > timeline->writer.now + lead && gene / GENE_TIERS % 4 != 3;

    return (struct nf_demand){&runner->footprint, weight_of(timeline, runner),
                              idle ? IDLE_TIER : gene % GENE_TIERS, runner->job};
}

static struct nf_demand *list_demands(const struct timeline *timeline, struct nf_arena *arena)
{
    uint32_t count = timeline->running.count;
    struct nf_demand *demands = NF_NEW(arena, struct nf_demand, count);

    for (uint32_t i = 0; i < count; i++)
        demands[i] = demand_of(timeline, timeline->running.at[i]);
    qsort(demands, count, sizeof *demands, by_precedence);
    for (uint32_t i = 0; timeline->heuristic.weighting == NF_IN_ORDER && i < count; i++)
        demands[i] = (struct nf_demand){demands[i].footprint, 1,
                                        (uint32_t)nf_max(demands[i].tier, nf_min(i, IDLE_TIER - 1)),
                                        demands[i].job};
    return demands;
}

/* ---- Deciding ---- */

static struct nf_allocation allocate(struct timeline *timeline, const struct nf_demand *demands,
                                     uint32_t count, const uint16_t *wiring, struct nf_arena *arena)
{
    struct nf_fabric *fabric = &timeline->fabric;
    struct nf_allocation allocation = {
        nf_arena_copy(arena, demands, count, sizeof *demands), count,
        nf_arena_copy(arena, wiring, fabric->pairs, sizeof *wiring),
        nf_capacities_with(fabric, &fabric->available, wiring, arena)};

    nf_divide_capacity(fabric, allocation.free, allocation.demands, count, arena);
    return allocation;
}

/* The cost includes the time for which new circuits are dark, unless computing hides it. */
static double cost_of(const struct timeline *timeline, const struct nf_allocation *allocation)
{
    double cost = 0;

    for (const struct nf_demand *demand = allocation->demands;
         demand < allocation->demands + allocation->count; demand++) {
        const struct runner *runner = timeline->runners[demand->job];
        nf_time lit_at = timeline->writer.now + delay_of(timeline);
        double dark =
            nf_seconds(lit_at - nf_min(nf_max(runner->replay.ready, timeline->writer.now), lit_at));
        double bits = bits_left(timeline, runner, !timeline->heuristic.by_phase);
        double meanwhile = 0;

        for (uint32_t i = 0; i < demand->shares.count; i++)
            meanwhile += nf_share_while_dark(&timeline->fabric, &demand->shares.at[i],
                                             allocation->wiring, timeline->wiring);
        cost += nf_demand_cost(demand, meanwhile * dark >= bits
                                           ? meanwhile
                                           : demand->rate * bits /
                                                 (bits + dark * (demand->rate - meanwhile)));
    }
    return cost;
}

/* Adapts the number of trees in a pass to the steps that one allocation took. */
static void pace_work(struct timeline *timeline, uint64_t steps)
{
    uint32_t *trees = &timeline->fabric.trees;

    if (3 * steps > timeline->step_limit)
        *trees = (uint32_t)nf_max(*trees * 7 / 8, TREES_MIN);
    else if (6 * steps < timeline->step_limit)
        *trees = (uint32_t)nf_min(*trees * 9 / 8, NF_TREES_IN_PASS);
}

/* Tries random variations of the wiring until the decision's steps are used up. */
static struct nf_allocation refine(struct timeline *timeline, struct nf_allocation best,
                                   uint64_t steps, struct nf_arena *arena)
{
    struct nf_fabric *fabric = &timeline->fabric;
    double least = cost_of(timeline, &best);
    nf_wiring wiring = best.wiring;

    for (int i = 0; i < VARIATIONS_MAX && fabric->steps < steps; i++) {
        struct nf_arena scratch = {0};
        struct nf_allocation trial = allocate(
            timeline, best.demands, best.count,
            nf_wiring_vary(fabric, wiring, best.demands, best.count, &timeline->random, &scratch),
            &scratch);
        double cost = cost_of(timeline, &trial);

        if (cost < GAIN_TO_CHANGE * least) {
            least = cost;
            wiring = nf_arena_copy(arena, trial.wiring, fabric->pairs, sizeof *wiring);
        }
        nf_arena_free(&scratch);
    }
    return wiring == best.wiring ? best
                                 : allocate(timeline, best.demands, best.count, wiring, arena);
}

/* Chooses between keeping the circuits and rewiring. A decision's gene may force either. Circuits
 * that serve no job are never kept. */
static struct nf_allocation choose(struct timeline *timeline, struct nf_arena *arena)
{
    struct nf_fabric *fabric = &timeline->fabric;
    const uint8_t *genes = timeline->heuristic.genes;
    const struct nf_demand *demands = list_demands(timeline, arena);
    uint32_t count = timeline->running.count;
    uint64_t start = fabric->steps;
    struct nf_allocation kept = allocate(timeline, demands, count, timeline->wiring, arena);

    pace_work(timeline, fabric->steps - start);
    unsigned gene = genes ? genes[NF_GENES / 2 + timeline->decisions++ % (NF_GENES / 2)] % 4 : 0;
    bool serves = count == 0;

    for (uint32_t i = 0; i < count; i++)
        serves |= kept.demands[i].rate >= 1;
    if (timeline->heuristic.fixed ||
        (serves && (gene == 2 || !(timeline->spread_changed || timeline->heuristic.by_phase))))
        return kept;
    struct nf_allocation fresh = allocate(
        timeline, demands, count,
        nf_wire(fabric, &fabric->available, timeline->wiring, demands, count, arena), arena);
    bool changes = !serves || gene == 3 ||
                   cost_of(timeline, &fresh) < GAIN_TO_CHANGE * cost_of(timeline, &kept);
    return refine(timeline, changes ? fresh : kept,
                  genes || timeline->heuristic.by_phase ? 0 : start + timeline->step_limit / 2,
                  arena);
}

/* When deciding by phase, circuits also go to the jobs that will soon send, but rates only to those
 * that are sending. */
static void decide(struct timeline *timeline)
{
    struct nf_arena arena = {0};
    struct nf_allocation allocation = choose(timeline, &arena);
    uint32_t sending = 0;

    for (uint32_t i = 0; timeline->heuristic.by_phase && i < allocation.count; i++) {
        if (timeline->runners[allocation.demands[i].job]->replay.ready <= timeline->writer.now)
            allocation.demands[sending++] = allocation.demands[i];
        else
            nf_schedule_writer_stop(&timeline->writer, allocation.demands[i].job);
    }
    if (timeline->heuristic.by_phase && sending < allocation.count)
        allocation = allocate(timeline, allocation.demands, sending, allocation.wiring, &arena);
    timeline->wiring =
        nf_arena_copy(&arena, allocation.wiring, timeline->fabric.pairs, sizeof *allocation.wiring);
    timeline->groups = timeline->heuristic.groups
                           ? nf_form_groups(&timeline->fabric, timeline->workload->jobs.at,
                                            &allocation, timeline->step_limit / 2, &arena)
                           : (nf_turn_groups){0};
    timeline->allocation = allocation;
    timeline->spread_changed = false;
    nf_arena_free(&timeline->decision);
    timeline->decision = arena;
}

static void record(struct timeline *timeline)
{
    const struct nf_allocation *allocation = &timeline->allocation;
    const nf_turn_groups *groups = &timeline->groups;

    nf_schedule_writer_wire(&timeline->writer, allocation->wiring, groups);
    for (const struct nf_demand *demand = allocation->demands;
         demand < allocation->demands + allocation->count; demand++) {
        const struct nf_turn_group *group = NULL;
        const struct nf_turn *turn = NULL;

        for (uint32_t i = 0; !turn && i < groups->count * NF_TURNS_MAX; i++) {
            group = &groups->at[i / NF_TURNS_MAX];
            if (i % NF_TURNS_MAX < group->count &&
                group->turns[i % NF_TURNS_MAX].demand.job == demand->job)
                turn = &group->turns[i % NF_TURNS_MAX];
        }
        nf_schedule_writer_send(&timeline->writer, turn ? &turn->demand : demand,
                                turn ? group : NULL, turn);
    }
}

/* ---- Time ---- */

/* A turn that is in progress continues from the current time. */
static struct nf_replay run_until(const struct timeline *timeline, const struct runner *runner,
                                  struct nf_replay replay, nf_time until)
{
    const struct nf_training *job = &timeline->workload->jobs.at[runner->job];
    uint32_t entry = timeline->writer.jobs[runner->job].entry;
    nf_time now = timeline->writer.now;

    if (entry == NF_NONE)
        return replay;
    const struct nf_sending *sending = &timeline->writer.schedule->sendings.at[entry];
    struct nf_time_window when = {nf_max(sending->when.from, now), until, sending->when.every,
                                  sending->when.length};
    if (when.every > 0 && sending->when.from < now) {
        nf_time start = now - (now - sending->when.from) % when.every;

        nf_replay_run(&replay, job,
                      (struct nf_time_window){now, nf_min(start + when.length, until)},
                      nf_sending_rate(sending));
        when.from = start + when.every;
    }
    nf_replay_run(&replay, job, when, nf_sending_rate(sending));
    return replay;
}

/* Returns the job's next moment that needs a decision, or `next` if that is earlier. */
static nf_time next_event(const struct timeline *timeline, const struct runner *runner,
                          nf_time next)
{
    struct nf_replay replay = runner->replay;
    nf_time now = timeline->writer.now;
    nf_time lead = timeline->workload->racks.topology->reconfigure;

    if (timeline->heuristic.by_phase && replay.ready > now)
        return nf_min(next, replay.ready > now + lead ? replay.ready - lead : replay.ready);
    replay.iterations = timeline->heuristic.by_phase ? 1 : replay.iterations;
    replay = run_until(timeline, runner, replay, next);
    return replay.iterations == 0 ? replay.ready : next;
}

static bool advance(struct timeline *timeline, struct nf_error *error)
{
    const struct nf_workload *workload = timeline->workload;
    nf_time next = nf_min(timeline->writer.next_lit, NF_HORIZON);

    if (timeline->arrived < workload->jobs.count)
        next = nf_min(next, workload->jobs.at[timeline->arrived].arrival);
    for (uint32_t i = 0; i < timeline->running.count; i++)
        next = next_event(timeline, timeline->running.at[i], next);
    if (next == NF_HORIZON) {
        const struct runner *runner = *timeline->running.at;

        return nf_fail(
            error, NETFOLD_ERR_INVALID, "job '%s' %s", workload->jobs.at[runner->job].name,
            timeline->writer.jobs[runner->job].entry == NF_NONE ? "is not connected by its circuits"
                                                                : "would take over a century");
    }
    for (uint32_t i = 0; i < timeline->running.count; i++)
        timeline->running.at[i]->replay =
            run_until(timeline, timeline->running.at[i], timeline->running.at[i]->replay, next);
    timeline->writer.now = next;
    return true;
}

bool nf_timeline_run(const struct nf_workload *workload, struct nf_heuristic heuristic,
                     const char *meter, struct nf_schedule *schedule, struct nf_outcome *outcome,
                     struct nf_error *error)
{
    struct timeline timeline = {workload, heuristic};
    struct nf_meter progress = {meter, nf_now()};
    bool ok = true;

    timeline.step_limit = (uint64_t)fmax(STEPS / workload->jobs.count, STEPS_A_DECISION_MIN);
    timeline.fabric =
        nf_fabric_make(&workload->racks, !heuristic.without_aggregators, &timeline.arena);
    timeline.writer = nf_schedule_writer_make(&timeline.fabric, schedule, workload->jobs.count);
    timeline.runners = NF_NEW(&timeline.arena, struct runner *, workload->jobs.count);
    timeline.wiring = heuristic.fixed ? nf_wire_evenly(&timeline.fabric, &timeline.arena)
                                      : NF_NEW(&timeline.arena, uint16_t, timeline.fabric.pairs);
    while (ok) {
        bool changed = retire(&timeline);

        changed |= admit(&timeline);
        if (timeline.running.count == 0 && timeline.arrived == workload->jobs.count)
            break;
        if (changed || heuristic.by_phase || timeline.writer.now == 0)
            decide(&timeline);
        record(&timeline);
        nf_meter_count(&progress, timeline.arrived - timeline.running.count, workload->jobs.count);
        ok = advance(&timeline, error);
    }
    nf_meter_show(&progress, 1);
    nf_schedule_writer_finish(&timeline.writer);
    *outcome = (struct nf_outcome){timeline.completion, timeline.fabric.steps};
    for (uint32_t i = 0; i < timeline.running.count; i++)
        nf_arena_free(&timeline.running.at[i]->arena);
    nf_arena_free(&timeline.decision);
    nf_arena_free(&timeline.arena);
    return ok;
}
