#include "planning/optics/timeline.h"

#include "base/clock.h"
#include "planning/check/replay.h"
#include "planning/optics/scribe.h"
#include "planning/optics/wiring.h"
#include "util/meter.h"

#include <math.h>
#include <stdlib.h>

#define GAIN_TO_CHANGE 0.997 /* of the cost */
#define URGENCY 0.15         /* the power of a job's time left, by which its weight falls */
#define IDLE_TIER 8          /* for jobs that compute: they get the ports that nobody else wants */
#define GENE_TIERS 3
#define STEPS 8e9 /* of about a nanosecond, for all decisions. A long workload gets more */
#define STEPS_A_DECISION_MIN 1e6
#define VARIATIONS_MAX 24
#define TREES_MIN 32

struct runner {
    struct nf_arena arena;
    uint32_t job;
    struct nf_footprint footprint;
    struct nf_course course;
};

struct timeline {
    const struct nf_workload *workload;
    struct nf_style style;
    struct nf_arena arena;
    struct nf_fabric fabric;
    struct nf_scribe scribe; /* which has the time */
    uint32_t arrived;
    NF_LIST(struct runner *) running;
    struct runner **runners; /* of each job, while it runs */
    bool spread_changed;     /* the jobs that span racks have */
    uint32_t decisions;
    uint64_t allowance; /* steps for one */
    uint64_t random;
    double completion;

    struct nf_arena decision; /* holds the rest */
    nf_wiring wiring;         /* before groups took any */
    struct nf_allotment allotment;
    nf_groups groups;
};

static nf_time delay_of(const struct timeline *timeline)
{
    return timeline->scribe.now > 0 ? timeline->workload->racks.topology->reconfigure : 0;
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
        if (job->arrival > timeline->scribe.now)
            break;
        struct runner *runner = timeline->runners[timeline->arrived] =
            NF_NEW(&timeline->arena, struct runner, 1);
        *runner = (struct runner){.job = timeline->arrived, .course = nf_course_start(job)};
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

        if (runner->course.iterations > 0) {
            timeline->running.at[timeline->running.count++] = runner;
            continue;
        }
        timeline->completion +=
            nf_seconds(runner->course.ready - timeline->workload->jobs.at[runner->job].arrival);
        timeline->spread_changed |= runner->footprint.racks.count > 1;
        nf_scribe_stop(&timeline->scribe, runner->job);
        nf_arena_free(&runner->arena);
    }
    return timeline->running.count < before;
}

/* ---- Who comes first ---- */

static double bits_left(const struct timeline *timeline, const struct runner *runner, bool in_all)
{
    double later = in_all ? (double)(runner->course.iterations - 1) *
                                (double)timeline->workload->jobs.at[runner->job].bits
                          : 0;

    return (double)runner->course.left / (double)NF_SECOND + later;
}

/* The time left goes in powers of four, so that weights seldom change. */
static double weight_of(const struct timeline *timeline, const struct runner *runner)
{
    const struct nf_training *job = &timeline->workload->jobs.at[runner->job];
    double period = nf_seconds(job->compute) + (double)job->bits / runner->footprint.ceiling;

    switch (timeline->style.weighting) {
    case NF_BY_SIZE:
        return sqrt((double)job->bits * (double)job->iterations);
    case NF_BY_URGENCY:
        return sqrt((double)job->bits / period) *
               exp2(-2 * URGENCY * floor(log2(period * (double)runner->course.iterations) / 2));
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

/* A job's gene for an iteration has its tier, and whether it claims its circuits while it computes.
 */
static struct nf_demand demand_of(const struct timeline *timeline, const struct runner *runner)
{
    const uint8_t *genes = timeline->style.genes;
    unsigned gene =
        genes ? genes[(4 * (uint64_t)runner->job + runner->course.iterations % 4) % (NF_GENES / 2)]
              : 0;
    nf_time lead = timeline->workload->racks.topology->reconfigure;
    bool idle = timeline->style.by_phase && runner->course.ready > timeline->scribe.now + lead &&
                gene / GENE_TIERS % 4 != 3;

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
    for (uint32_t i = 0; timeline->style.weighting == NF_IN_ORDER && i < count; i++)
        demands[i] = (struct nf_demand){demands[i].footprint, 1,
                                        (uint32_t)nf_max(demands[i].tier, nf_min(i, IDLE_TIER - 1)),
                                        demands[i].job};
    return demands;
}

/* ---- Deciding ---- */

static struct nf_allotment allot(struct timeline *timeline, const struct nf_demand *demands,
                                 uint32_t count, const uint16_t *wiring, struct nf_arena *arena)
{
    struct nf_fabric *fabric = &timeline->fabric;
    struct nf_allotment allotment = {nf_arena_copy(arena, demands, count, sizeof *demands), count,
                                     nf_arena_copy(arena, wiring, fabric->pairs, sizeof *wiring),
                                     nf_capacities_with(fabric, &fabric->stock, wiring, arena)};

    nf_share_out(fabric, allotment.free, allotment.demands, count, arena);
    return allotment;
}

/* With the time that new circuits are dark, as far as no computing hides it. */
static double cost_of(const struct timeline *timeline, const struct nf_allotment *allotment)
{
    double cost = 0;

    for (const struct nf_demand *demand = allotment->demands;
         demand < allotment->demands + allotment->count; demand++) {
        const struct runner *runner = timeline->runners[demand->job];
        nf_time lit_at = timeline->scribe.now + delay_of(timeline);
        double dark =
            nf_seconds(lit_at - nf_min(nf_max(runner->course.ready, timeline->scribe.now), lit_at));
        double bits = bits_left(timeline, runner, !timeline->style.by_phase);
        double meanwhile = 0;

        for (uint32_t i = 0; i < demand->shares.count; i++)
            meanwhile += nf_share_while_dark(&timeline->fabric, &demand->shares.at[i],
                                             allotment->wiring, timeline->wiring);
        cost += nf_demand_cost(demand, meanwhile * dark >= bits
                                           ? meanwhile
                                           : demand->rate * bits /
                                                 (bits + dark * (demand->rate - meanwhile)));
    }
    return cost;
}

/* Given the steps that one allotment took. */
static void pace_work(struct timeline *timeline, uint64_t steps)
{
    uint32_t *trees = &timeline->fabric.trees;

    if (3 * steps > timeline->allowance)
        *trees = (uint32_t)nf_max(*trees * 7 / 8, TREES_MIN);
    else if (6 * steps < timeline->allowance)
        *trees = (uint32_t)nf_min(*trees * 9 / 8, NF_TREES_IN_PASS);
}

/* Spends what is left of the allowance. */
static struct nf_allotment refine(struct timeline *timeline, struct nf_allotment best,
                                  uint64_t steps, struct nf_arena *arena)
{
    struct nf_fabric *fabric = &timeline->fabric;
    double least = cost_of(timeline, &best);
    nf_wiring wiring = best.wiring;

    for (int i = 0; i < VARIATIONS_MAX && fabric->steps < steps; i++) {
        struct nf_arena scratch = {0};
        struct nf_allotment trial = allot(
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
    return wiring == best.wiring ? best : allot(timeline, best.demands, best.count, wiring, arena);
}

/* A decision's gene may force it either way. The circuits never stay if they serve nobody. */
static struct nf_allotment choose(struct timeline *timeline, struct nf_arena *arena)
{
    struct nf_fabric *fabric = &timeline->fabric;
    const uint8_t *genes = timeline->style.genes;
    const struct nf_demand *demands = list_demands(timeline, arena);
    uint32_t count = timeline->running.count;
    uint64_t start = fabric->steps;
    struct nf_allotment kept = allot(timeline, demands, count, timeline->wiring, arena);

    pace_work(timeline, fabric->steps - start);
    unsigned gene = genes ? genes[NF_GENES / 2 + timeline->decisions++ % (NF_GENES / 2)] % 4 : 0;
    bool serves = count == 0;

    for (uint32_t i = 0; i < count; i++)
        serves |= kept.demands[i].rate >= 1;
    if (timeline->style.fixed ||
        (serves && (gene == 2 || !(timeline->spread_changed || timeline->style.by_phase))))
        return kept;
    struct nf_allotment fresh =
        allot(timeline, demands, count,
              nf_wire(fabric, &fabric->stock, timeline->wiring, demands, count, arena), arena);
    bool changes = !serves || gene == 3 ||
                   cost_of(timeline, &fresh) < GAIN_TO_CHANGE * cost_of(timeline, &kept);
    return refine(timeline, changes ? fresh : kept,
                  genes || timeline->style.by_phase ? 0 : start + timeline->allowance / 2, arena);
}

/* By phase, the circuits are for those that will soon send too, and the rates for those that do. */
static void decide(struct timeline *timeline)
{
    struct nf_arena arena = {0};
    struct nf_allotment allotment = choose(timeline, &arena);
    uint32_t sending = 0;

    for (uint32_t i = 0; timeline->style.by_phase && i < allotment.count; i++) {
        if (timeline->runners[allotment.demands[i].job]->course.ready <= timeline->scribe.now)
            allotment.demands[sending++] = allotment.demands[i];
        else
            nf_scribe_stop(&timeline->scribe, allotment.demands[i].job);
    }
    if (timeline->style.by_phase && sending < allotment.count)
        allotment = allot(timeline, allotment.demands, sending, allotment.wiring, &arena);
    timeline->wiring =
        nf_arena_copy(&arena, allotment.wiring, timeline->fabric.pairs, sizeof *allotment.wiring);
    timeline->groups = timeline->style.groups
                           ? nf_form_groups(&timeline->fabric, timeline->workload->jobs.at,
                                            &allotment, timeline->allowance / 2, &arena)
                           : (nf_groups){0};
    timeline->allotment = allotment;
    timeline->spread_changed = false;
    nf_arena_free(&timeline->decision);
    timeline->decision = arena;
}

static void write_down(struct timeline *timeline)
{
    const struct nf_allotment *allotment = &timeline->allotment;
    const nf_groups *groups = &timeline->groups;

    nf_scribe_wire(&timeline->scribe, allotment->wiring, groups);
    for (const struct nf_demand *demand = allotment->demands;
         demand < allotment->demands + allotment->count; demand++) {
        const struct nf_group *group = NULL;
        const struct nf_turn *turn = NULL;

        for (uint32_t i = 0; !turn && i < groups->count * NF_TURNS_MAX; i++) {
            group = &groups->at[i / NF_TURNS_MAX];
            if (i % NF_TURNS_MAX < group->count &&
                group->turns[i % NF_TURNS_MAX].demand.job == demand->job)
                turn = &group->turns[i % NF_TURNS_MAX];
        }
        nf_scribe_send(&timeline->scribe, turn ? &turn->demand : demand, turn ? group : NULL, turn);
    }
}

/* ---- Time ---- */

/* A turn that is under way goes on from now. */
static struct nf_course run_until(const struct timeline *timeline, const struct runner *runner,
                                  struct nf_course course, nf_time until)
{
    const struct nf_training *job = &timeline->workload->jobs.at[runner->job];
    uint32_t entry = timeline->scribe.jobs[runner->job].entry;
    nf_time now = timeline->scribe.now;

    if (entry == NF_NONE)
        return course;
    const struct nf_sending *sending = &timeline->scribe.schedule->sendings.at[entry];
    struct nf_window when = {nf_max(sending->when.from, now), until, sending->when.every,
                             sending->when.length};
    if (when.every > 0 && sending->when.from < now) {
        nf_time start = now - (now - sending->when.from) % when.every;

        nf_course_run(&course, job, (struct nf_window){now, nf_min(start + when.length, until)},
                      nf_sending_rate(sending));
        when.from = start + when.every;
    }
    nf_course_run(&course, job, when, nf_sending_rate(sending));
    return course;
}

/* The next moment that calls for a decision, if that comes before `next`. */
static nf_time next_event(const struct timeline *timeline, const struct runner *runner,
                          nf_time next)
{
    struct nf_course course = runner->course;
    nf_time now = timeline->scribe.now;
    nf_time lead = timeline->workload->racks.topology->reconfigure;

    if (timeline->style.by_phase && course.ready > now)
        return nf_min(next, course.ready > now + lead ? course.ready - lead : course.ready);
    course.iterations = timeline->style.by_phase ? 1 : course.iterations;
    course = run_until(timeline, runner, course, next);
    return course.iterations == 0 ? course.ready : next;
}

static bool go_on(struct timeline *timeline, struct nf_error *error)
{
    const struct nf_workload *workload = timeline->workload;
    nf_time next = nf_min(timeline->scribe.next_lit, NF_HORIZON);

    if (timeline->arrived < workload->jobs.count)
        next = nf_min(next, workload->jobs.at[timeline->arrived].arrival);
    for (uint32_t i = 0; i < timeline->running.count; i++)
        next = next_event(timeline, timeline->running.at[i], next);
    if (next == NF_HORIZON) {
        const struct runner *runner = *timeline->running.at;

        return nf_fail(
            error, NETFOLD_ERR_INVALID, "job '%s' %s", workload->jobs.at[runner->job].name,
            timeline->scribe.jobs[runner->job].entry == NF_NONE ? "is not connected by its circuits"
                                                                : "would take over a century");
    }
    for (uint32_t i = 0; i < timeline->running.count; i++)
        timeline->running.at[i]->course =
            run_until(timeline, timeline->running.at[i], timeline->running.at[i]->course, next);
    timeline->scribe.now = next;
    return true;
}

bool nf_timeline_run(const struct nf_workload *workload, struct nf_style style, const char *meter,
                     struct nf_schedule *schedule, struct nf_outcome *outcome,
                     struct nf_error *error)
{
    struct timeline timeline = {workload, style};
    struct nf_meter progress = {meter, nf_now()};
    bool ok = true;

    timeline.allowance = (uint64_t)fmax(STEPS / workload->jobs.count, STEPS_A_DECISION_MIN);
    timeline.fabric = nf_fabric_make(&workload->racks, !style.unaided, &timeline.arena);
    timeline.scribe = nf_scribe_make(&timeline.fabric, schedule, workload->jobs.count);
    timeline.runners = NF_NEW(&timeline.arena, struct runner *, workload->jobs.count);
    timeline.wiring = style.fixed ? nf_wire_evenly(&timeline.fabric, &timeline.arena)
                                  : NF_NEW(&timeline.arena, uint16_t, timeline.fabric.pairs);
    while (ok) {
        bool changed = retire(&timeline);

        changed |= admit(&timeline);
        if (timeline.running.count == 0 && timeline.arrived == workload->jobs.count)
            break;
        if (changed || style.by_phase || timeline.scribe.now == 0)
            decide(&timeline);
        write_down(&timeline);
        nf_meter_count(&progress, timeline.arrived - timeline.running.count, workload->jobs.count);
        ok = go_on(&timeline, error);
    }
    nf_meter_show(&progress, 1);
    nf_scribe_finish(&timeline.scribe);
    *outcome = (struct nf_outcome){timeline.completion, timeline.fabric.steps};
    for (uint32_t i = 0; i < timeline.running.count; i++)
        nf_arena_free(&timeline.running.at[i]->arena);
    nf_arena_free(&timeline.decision);
    nf_arena_free(&timeline.arena);
    return ok;
}
