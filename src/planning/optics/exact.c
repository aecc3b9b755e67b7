/* For each slot, the MILP has variables for the circuits of each pair of racks, how many of those
 * are old enough to be lit, the rate of every tree of every job, and which iterations have
 * ended. */
#include "planning/optics/exact.h"

#include "base/clock.h"
#include "planning/optics/grid.h"

#include <math.h>
#include <string.h>

#define RACKS_MAX 6
#define ITERATIONS_MAX 64 /* The most iterations of all jobs together. */
#define RATES_MAX 400000  /* The most rate variables: trees times slots. */
#define SLOTS_MIN 20      /* By default, the makespan of `best` is cut into 20 to 40 slots. */
#define SLOTS_MAX 40
/* The grid covers this multiple of that makespan, plus some slots for rounding. */
#define HORIZON 1.3

#define invalid(error, ...) nf_fail(error, NETFOLD_ERR_INVALID, __VA_ARGS__)

bool nf_exact_is_small(const struct nf_workload *workload, struct nf_error *error)
{
    uint64_t iterations = 0;

    for (uint32_t i = 0; i < workload->jobs.count; i++)
        iterations +=
            nf_training_sends(&workload->jobs.at[i]) ? workload->jobs.at[i].iterations : 0;
    return (workload->racks.count <= RACKS_MAX && iterations <= ITERATIONS_MAX) ||
           invalid(error, "it takes up to %d racks and %d iterations in all", RACKS_MAX,
                   ITERATIONS_MAX);
}

/* ---- Every tree ---- */

/* `digits` has each rack's parent, or the number of racks if the rack is left out. Returns false
 * unless that is a tree over the job's racks in which every leaf has workers. */
static bool read_tree(const struct nf_footprint *footprint, const uint32_t *digits, uint32_t count,
                      struct nf_rack_tree *tree)
{
    uint32_t members = 0;

    tree->count = 0;
    for (uint32_t rack = 0; rack < count; rack++) {
        members += digits[rack] < count || footprint->workers[rack] > 0;
        if (digits[rack] == rack && footprint->workers[rack] > 0 && tree->count == 0)
            tree->branches[tree->count++] = (struct nf_branch){(uint16_t)rack, (uint16_t)rack};
    }
    for (uint32_t i = 0; i < tree->count; i++) {
        uint32_t before = tree->count;
        uint16_t parent = tree->branches[i].rack;

        for (uint32_t rack = 0; rack < count; rack++) {
            if (digits[rack] == parent && rack != parent)
                tree->branches[tree->count++] = (struct nf_branch){(uint16_t)rack, parent};
        }
        if (tree->count == before && footprint->workers[parent] == 0)
            return false;
    }
    return tree->count == members;
}

static bool can_carry(const struct nf_fabric *fabric, const struct nf_share *share)
{
    for (const struct nf_use *use = share->uses.at; use < share->uses.at + share->uses.count;
         use++) {
        if (fabric->available.capacities[use->resource] == 0 &&
            (use->resource >= fabric->pairs || nf_pair_rate(fabric, use->resource) == 0))
            return false;
    }
    return true;
}

/* Adds the tree with each choice of aggregators. One without limits is always used, and one with
 * limits is tried both ways. */
static void add_variants(struct nf_grid *grid, struct nf_grid_job *job, struct nf_rack_tree *tree)
{
    const struct nf_fabric *fabric = &grid->fabric;
    uint32_t always = 0;
    uint32_t ever = 0;

    for (uint32_t i = 0; i < tree->count; i++) {
        double capacity =
            fmin(fabric->available.capacities[nf_rack_ingress(fabric, tree->branches[i].rack)],
                 fabric->available.capacities[nf_rack_memory(fabric, tree->branches[i].rack)]);

        always |= (uint32_t)isinf(capacity) << i;
        ever |= (uint32_t)(capacity > 0) << i;
    }
    for (uint32_t chosen = always; chosen <= ever; chosen++) {
        struct nf_arena scratch = {0};

        if ((chosen & always) != always || chosen & ~ever)
            continue;
        for (uint32_t i = 0; i < tree->count; i++)
            tree->branches[i].aggregates = chosen >> i & 1;
        struct nf_share share = nf_share_of(fabric, &job->footprint, tree, &scratch);
        bool is_new = can_carry(fabric, &share);
        for (uint32_t i = 0; is_new && i < job->demand.shares.count; i++)
            is_new = job->demand.shares.at[i].hash != share.hash;
        if (is_new)
            NF_PUSH(&grid->arena, job->demand.shares,
                    nf_share_of(fabric, &job->footprint, tree, &grid->arena));
        nf_arena_free(&scratch);
    }
}

static void list_trees(struct nf_grid *grid, struct nf_grid_job *job)
{
    uint32_t count = grid->fabric.count;
    uint32_t digits[RACKS_MAX + 1] = {0};
    struct nf_branch branches[RACKS_MAX];
    struct nf_rack_tree tree = {.branches = branches};

    while (digits[count] == 0 && job->demand.shares.count < RATES_MAX / SLOTS_MIN) {
        if (read_tree(&job->footprint, digits, count, &tree))
            add_variants(grid, job, &tree);
        for (uint32_t place = 0; ++digits[place] > count; place++)
            digits[place] = 0;
    }
}

/* ---- The grid ---- */

static nf_time common_divisor(nf_time a, nf_time b)
{
    while (b > 0) {
        nf_time rest = a % b;

        a = b;
        b = rest;
    }
    return a;
}

/* If the given times have a large enough common divisor, the slot divides it, so that none of them
 * is rounded. */
static nf_time choose_slot(const struct nf_workload *workload, nf_time makespan)
{
    nf_time divisor = workload->racks.topology->reconfigure;

    for (const struct nf_training *job = workload->jobs.at;
         job < workload->jobs.at + workload->jobs.count; job++)
        divisor = nf_training_sends(job)
                      ? common_divisor(common_divisor(divisor, job->arrival), job->compute)
                      : divisor;
    if (divisor == 0 || divisor < makespan / SLOTS_MAX)
        return makespan / SLOTS_MAX + 1;
    while (divisor > makespan / SLOTS_MIN && divisor % 2 == 0)
        divisor /= 2;
    return nf_min(divisor, makespan / SLOTS_MIN + 1);
}

static bool lay_out(struct nf_grid *grid, const struct nf_workload *workload, const nf_time *ends,
                    nf_time slot, struct nf_error *error)
{
    nf_time makespan = 0;
    uint64_t iterations = 0;
    double rates = 0;

    grid->fabric = nf_fabric_make(&workload->racks, true, &grid->arena);
    for (uint32_t i = 0; i < workload->jobs.count; i++) {
        if (!nf_training_sends(&workload->jobs.at[i]))
            continue;
        NF_PUSH(&grid->arena, grid->jobs,
                (struct nf_grid_job){
                    &workload->jobs.at[i],
                    nf_footprint_of(&grid->fabric, &workload->jobs.at[i].workers, &grid->arena),
                    {.job = i}});
        makespan = nf_max(makespan, ends[i]);
        iterations = nf_max(iterations, workload->jobs.at[i].iterations);
        grid->unit = fmax(grid->unit, grid->jobs.at[grid->jobs.count - 1].footprint.ceiling);
    }
    grid->makespan = makespan;
    grid->slot = slot ? slot : choose_slot(workload, makespan);
    grid->delay = (uint32_t)nf_min(nf_divide_up(workload->racks.topology->reconfigure, grid->slot),
                                   RATES_MAX);
    grid->slots = (uint32_t)fmin(
        HORIZON * (double)makespan / (double)grid->slot + 2 * (double)iterations + 2, RATES_MAX);
    for (struct nf_grid_job *job = grid->jobs.at; job < grid->jobs.at + grid->jobs.count; job++) {
        job->size = (double)job->training->bits / grid->unit / nf_seconds(grid->slot);
        job->compute = (uint32_t)nf_divide_up(job->training->compute, grid->slot);
        job->first =
            (uint32_t)nf_divide_up(job->training->arrival + job->training->compute, grid->slot);
        job->ends = NF_NEW(&grid->arena, uint32_t, job->training->iterations);
        job->rates = NF_NEW(&grid->arena, uint32_t, grid->slots);
        list_trees(grid, job);
        rates += (double)job->demand.shares.count * grid->slots;
    }
    return rates < RATES_MAX ||
           invalid(error, "its trees times its %u slots are over %d; give a longer --slot",
                   grid->slots, RATES_MAX);
}

/* ---- The program ---- */

void nf_grid_add_rates(struct nf_grid *grid, struct nf_mip *mip, struct nf_grid_job *job,
                       uint32_t slot, const double *limits, uint32_t *rows)
{
    job->rates[slot] = mip->columns.count;
    for (uint32_t i = 0; i < job->demand.shares.count; i++) {
        const nf_uses *uses = &job->demand.shares.at[i].uses;
        uint32_t column = nf_mip_column(mip, 0, NF_MIP_UNBOUNDED, false);

        for (const struct nf_use *use = uses->at; use < uses->at + uses->count; use++) {
            if (rows[use->resource] == NF_NONE)
                rows[use->resource] = nf_mip_row(mip, -NF_MIP_UNBOUNDED,
                                                 limits ? limits[use->resource] / grid->unit : 0);
            nf_mip_enter(mip, rows[use->resource], column, use->amount);
        }
    }
}

static void add_at_most(struct nf_mip *mip, uint32_t less, uint32_t more)
{
    uint32_t row = nf_mip_row(mip, -NF_MIP_UNBOUNDED, 0);

    nf_mip_enter(mip, row, less, 1);
    nf_mip_enter(mip, row, more, -1);
}

/* `set` receives the column of each pair's circuits in each slot. 0 means none, since column 0 has
 * another use. */
static void add_slot(struct nf_grid *grid, struct nf_mip *mip, uint32_t slot, uint32_t *set)
{
    const struct nf_fabric *fabric = &grid->fabric;
    uint32_t *rows = NF_NEW(&mip->arena, uint32_t, fabric->resources);
    uint32_t ports = mip->rows.count;

    memset(rows, 0xff, fabric->resources * sizeof *rows);
    for (uint32_t rack = 0; rack < fabric->count; rack++)
        nf_mip_row(mip, 0, fabric->available.ports[rack]);
    for (struct nf_grid_job *job = grid->jobs.at; job < grid->jobs.at + grid->jobs.count; job++) {
        job->rates[slot] = NF_NONE;
        if (slot >= job->first)
            nf_grid_add_rates(grid, mip, job, slot, fabric->available.capacities, rows);
    }
    for (uint32_t pair = 0; pair < fabric->pairs; pair++) {
        if (fabric->ends[pair].a >= fabric->ends[pair].b || nf_pair_rate(fabric, pair) == 0)
            continue;
        uint32_t circuits = set[slot * fabric->pairs + pair] =
            nf_mip_column(mip, 0, fabric->available.ports[fabric->ends[pair].a], true);
        nf_mip_enter(mip, ports + fabric->ends[pair].a, circuits, 1);
        nf_mip_enter(mip, ports + fabric->ends[pair].b, circuits, 1);
        if (rows[pair] == NF_NONE)
            continue;
        uint32_t lit = nf_mip_column(mip, 0, NF_MIP_UNBOUNDED, false);
        nf_mip_enter(mip, rows[pair], lit, -nf_pair_rate(fabric, pair) / grid->unit);
        for (uint32_t back = 0; back <= nf_min(grid->delay, slot); back++)
            add_at_most(mip, lit, set[(slot - back) * fabric->pairs + pair]);
    }
}

/* Column first + i * slots + t says that iteration i has ended with slot t, or earlier. */
static uint32_t add_endings(const struct nf_grid *grid, struct nf_mip *mip,
                            const struct nf_grid_job *job)
{
    uint32_t first = mip->columns.count;
    uint32_t least = (uint32_t)ceil(job->size * grid->unit / job->footprint.ceiling - 1e-9);

    for (uint32_t i = 0; i < job->training->iterations; i++) {
        for (uint32_t t = 0; t < grid->slots; t++) {
            bool possible = t + 1 >= job->first + least + i * (job->compute + least);
            uint32_t column =
                nf_mip_column(mip, i + 1 == job->training->iterations ? -1 : 0, possible, true);

            if (t > 0)
                add_at_most(mip, column - 1, column);
            if (possible && i > 0)
                add_at_most(mip, column, column - grid->slots - job->compute - least);
        }
    }
    nf_mip_enter(mip, nf_mip_row(mip, 1, 1), mip->columns.count - 1, 1);
    return first;
}

/* A job has sent at least the data of its ended iterations, and at most that of the iterations that
 * have begun. */
static void add_progress(const struct nf_grid *grid, struct nf_mip *mip,
                         const struct nf_grid_job *job, uint32_t endings)
{
    for (uint32_t t = job->first; t < grid->slots; t++) {
        uint32_t sent = nf_mip_column(mip, 0, NF_MIP_UNBOUNDED, false);
        uint32_t sum = nf_mip_row(mip, 0, 0);
        uint32_t floor = nf_mip_row(mip, 0, NF_MIP_UNBOUNDED);
        uint32_t ceiling = nf_mip_row(mip, -NF_MIP_UNBOUNDED, job->size);

        nf_mip_enter(mip, sum, sent, -1);
        if (t > job->first)
            nf_mip_enter(mip, sum, sent - 1, 1);
        for (uint32_t i = 0; i < job->demand.shares.count; i++)
            nf_mip_enter(mip, sum, job->rates[t] + i, 1);
        nf_mip_enter(mip, floor, sent, 1);
        nf_mip_enter(mip, ceiling, sent, 1);
        for (uint32_t i = 0; i < job->training->iterations; i++) {
            nf_mip_enter(mip, floor, endings + i * grid->slots + t, -job->size);
            if (i > 0 && t > job->compute)
                nf_mip_enter(mip, ceiling, endings + (i - 1) * grid->slots + t - job->compute - 1,
                             -job->size);
        }
    }
}

/* Returns the sum of the jobs' completion times, in slots. */
static double take_solution(struct nf_grid *grid, const struct nf_mip *mip, const uint32_t *set,
                            const uint32_t *endings)
{
    double completion = 0;

    grid->wirings = NF_NEW(&grid->arena, uint16_t, (size_t)grid->slots * grid->fabric.pairs);
    for (uint32_t i = 0; i < grid->slots * grid->fabric.pairs; i++)
        grid->wirings[i] = set[i] ? (uint16_t)lround(mip->values[set[i]]) : 0;
    for (struct nf_grid_job *job = grid->jobs.at; job < grid->jobs.at + grid->jobs.count;
         job++, endings++) {
        for (uint32_t i = 0; i < job->training->iterations; i++) {
            job->ends[i] = 1;
            while (mip->values[*endings + i * grid->slots + job->ends[i] - 1] < 0.5)
                job->ends[i]++;
        }
        completion += job->ends[job->training->iterations - 1] -
                      (double)job->training->arrival / (double)grid->slot;
    }
    return completion;
}

static uint32_t circuits_at(const struct nf_fabric *fabric, const struct nf_schedule *schedule,
                            uint32_t pair, nf_time time)
{
    uint32_t count = 0;

    for (uint32_t i = 0; i < schedule->circuits.count; i++) {
        const struct nf_timed_circuit *circuit = &schedule->circuits.at[i];
        const struct nf_time_window *when = &circuit->when;

        count += nf_pair_of(fabric, circuit->ends[0], circuit->ends[1]) == pair &&
                 time >= when->from && time < when->until &&
                 (when->every == 0 || (time - when->from) % when->every < when->length);
    }
    return count;
}

/* Fixes the circuits to those of a schedule, which is slowed down so that it stays feasible after
 * rounding. NULL frees them again. */
static void hold_circuits(const struct nf_grid *grid, struct nf_mip *mip, const uint32_t *set,
                          const struct nf_schedule *schedule)
{
    const struct nf_fabric *fabric = &grid->fabric;

    for (uint32_t slot = 0; slot < grid->slots; slot++) {
        nf_time time =
            nf_min((nf_time)((slot + 0.5) * (double)grid->slot / HORIZON), grid->makespan - 1);

        for (uint32_t pair = 0; pair < fabric->pairs; pair++, set++) {
            double count = schedule ? circuits_at(fabric, schedule, pair, time) : 0;

            if (*set)
                nf_mip_limit(mip, *set, count,
                             schedule ? count : fabric->available.ports[fabric->ends[pair].a]);
        }
    }
}

/* Cbc can take minutes to find any solution unaided. So it first solves with the circuits of
 * `rough` fixed, which is quick. */
static bool solve(struct nf_grid *grid, const struct nf_schedule *rough, nf_time time_limit,
                  double *gap, struct nf_error *error)
{
    struct nf_mip mip = {0};
    uint32_t *set = NF_NEW(&mip.arena, uint32_t, (size_t)grid->slots * grid->fabric.pairs);
    uint32_t *endings = NF_NEW(&mip.arena, uint32_t, grid->jobs.count);

    for (uint32_t i = 0; i < grid->jobs.count; i++)
        endings[i] = add_endings(grid, &mip, &grid->jobs.at[i]);
    for (uint32_t slot = 0; slot < grid->slots; slot++)
        add_slot(grid, &mip, slot, set);
    for (uint32_t i = 0; i < grid->jobs.count; i++)
        add_progress(grid, &mip, &grid->jobs.at[i], endings[i]);
    nf_time start = nf_now();
    hold_circuits(grid, &mip, set, rough);
    nf_mip_solve(&mip, time_limit / 3, error);
    hold_circuits(grid, &mip, set, NULL);
    bool ok = nf_mip_solve(&mip, time_limit - nf_min(nf_now() - start, time_limit / 2), error);
    if (ok)
        *gap = fmax(mip.cost - mip.bound, 0) / take_solution(grid, &mip, set, endings);
    nf_arena_free(&mip.arena);
    return ok;
}

bool nf_exact_schedule(const struct nf_workload *workload, const struct nf_scheduled *rough,
                       const struct nf_scheduling *options, struct nf_scheduled *result,
                       struct nf_error *error)
{
    struct nf_grid grid = {0};
    bool ok = lay_out(&grid, workload, rough->score.ends, options->slot, error) &&
              (grid.jobs.count == 0 ||
               (solve(&grid, &rough->schedule, options->time_limit, &result->gap, error) &&
                nf_grid_stretch(&grid, &result->schedule, workload->jobs.count, error)));

    result->slot = grid.slot;
    nf_arena_free(&grid.arena);
    return ok;
}
