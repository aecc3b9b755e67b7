/* A linear program keeps each slot's circuits and iterations, and chooses the slots' lengths. That
 * wins back most of what rounding to the grid lost. Column t is the length of slot t, and a share's
 * column is an amount of data instead of a rate. */
#include "planning/optics/grid.h"
#include "planning/optics/schedule_writer.h"

#include <math.h>
#include <string.h>

/* This is above the solver's tolerance, so that no job ends a few bits short. */
#define MARGIN 1e-5
#define SHORTEST 1e-9
#define TIME_LIMIT (600 * NF_SECOND)

static uint16_t *wiring_at(const struct nf_grid *grid, uint32_t slot)
{
    return grid->wirings + (size_t)slot * grid->fabric.pairs;
}

static uint16_t lit_at(const struct nf_grid *grid, uint32_t slot, uint32_t pair)
{
    uint64_t lit = UINT16_MAX;

    for (uint32_t back = 0; back <= nf_min(grid->delay, slot); back++)
        lit = nf_min(lit, wiring_at(grid, slot - back)[pair]);
    return (uint16_t)lit;
}

static uint32_t start_of(const struct nf_grid_job *job, uint64_t iteration)
{
    return iteration == 0 ? job->first : job->ends[iteration - 1] + job->compute;
}

static bool sends_in(const struct nf_grid_job *job, uint32_t slot)
{
    for (uint64_t i = 0; i < job->training->iterations; i++) {
        if (slot >= start_of(job, i) && slot < job->ends[i])
            return true;
    }
    return false;
}

static void add_pause(const struct nf_grid *grid, struct nf_mip *mip, uint32_t first, uint32_t end,
                      nf_time least)
{
    uint32_t row = nf_mip_row(mip, (double)least / (double)grid->slot, NF_MIP_UNBOUNDED);

    for (uint32_t slot = first; slot < end; slot++)
        nf_mip_enter(mip, row, slot, 1);
}

static void add_slot(struct nf_grid *grid, struct nf_mip *mip, uint32_t slot)
{
    const struct nf_fabric *fabric = &grid->fabric;
    uint32_t *rows = NF_NEW(&mip->arena, uint32_t, fabric->resources);
    nf_wiring lit = NF_NEW(&mip->arena, uint16_t, fabric->pairs);
    bool lights_up = false;

    memset(rows, 0xff, fabric->resources * sizeof *rows);
    for (uint32_t pair = 0; pair < fabric->pairs; pair++) {
        lit[pair] = lit_at(grid, slot, pair);
        lights_up |= slot > 0 && lit[pair] > lit_at(grid, slot - 1, pair);
    }
    if (lights_up)
        add_pause(grid, mip, slot - grid->delay, slot, fabric->racks->topology->reconfigure);
    for (struct nf_grid_job *job = grid->jobs.at; job < grid->jobs.at + grid->jobs.count; job++) {
        job->rates[slot] = NF_NONE;
        if (sends_in(job, slot))
            nf_grid_add_rates(grid, mip, job, slot, NULL, rows);
    }
    const double *capacities = nf_capacities_with(fabric, &fabric->available, lit, &mip->arena);
    for (uint32_t resource = 0; resource < fabric->resources; resource++) {
        if (rows[resource] != NF_NONE && capacities[resource] > 0)
            nf_mip_enter(mip, rows[resource], slot, -capacities[resource] / grid->unit);
    }
}

static void add_job(const struct nf_grid *grid, struct nf_mip *mip, const struct nf_grid_job *job)
{
    for (uint64_t i = 0; i < job->training->iterations; i++) {
        uint32_t row = nf_mip_row(mip, job->size, job->size);

        add_pause(grid, mip, i > 0 ? job->ends[i - 1] : 0, start_of(job, i),
                  job->training->compute + (i > 0 ? 0 : job->training->arrival));
        for (uint32_t slot = start_of(job, i); slot < job->ends[i]; slot++) {
            for (uint32_t share = 0; share < job->demand.shares.count; share++)
                nf_mip_enter(mip, row, job->rates[slot] + share, 1);
        }
    }
}

/* ---- Writing it down ---- */

/* Sets the shares' rates, and adds their loads. */
static void take_rates(const struct nf_grid *grid, const struct nf_mip *mip, uint32_t slot,
                       double *loads)
{
    for (struct nf_grid_job *job = grid->jobs.at; job < grid->jobs.at + grid->jobs.count; job++) {
        for (uint32_t i = 0; i < job->demand.shares.count; i++) {
            struct nf_share *share = &job->demand.shares.at[i];
            double amount = job->rates[slot] == NF_NONE ? 0 : mip->values[job->rates[slot] + i];

            share->rate = amount > SHORTEST && mip->values[slot] > SHORTEST
                              ? amount / mip->values[slot] * grid->unit * (1 - MARGIN / 2)
                              : 0;
            nf_uses_add(&share->uses, share->rate, loads);
        }
    }
}

/* The solver also sets circuits that never carry anything. Those are left out. */
static void drop_idle_circuits(struct nf_grid *grid, const struct nf_mip *mip)
{
    const struct nf_fabric *fabric = &grid->fabric;
    uint16_t *needed = NF_NEW(&grid->arena, uint16_t,
                              /* The circuits needed in each slot or a later one. */
                              (grid->slots + (size_t)1) * fabric->pairs);

    for (uint32_t slot = grid->slots; slot-- > 0;) {
        double *loads = NF_NEW(&grid->arena, double, fabric->resources);

        take_rates(grid, mip, slot, loads);
        for (uint32_t pair = 0, i = slot * fabric->pairs; pair < fabric->pairs; pair++, i++) {
            double load = loads[pair] - fabric->available.capacities[pair];

            needed[i] = (uint16_t)fmin(
                grid->wirings[i], fmax(needed[i + fabric->pairs],
                                       load > 0 ? ceil(load / nf_pair_rate(fabric, pair)) : 0));
        }
    }
    for (uint32_t i = 0; i < grid->slots * fabric->pairs; i++)
        grid->wirings[i] = (uint16_t)nf_min(
            grid->wirings[i],
            nf_max(needed[i], i >= fabric->pairs ? grid->wirings[i - fabric->pairs] : 0));
}

static void record(struct nf_grid *grid, const struct nf_mip *mip,
                   struct nf_schedule_writer *writer)
{
    double *loads = NF_NEW(&grid->arena, double, grid->fabric.resources);

    for (uint32_t slot = 0; slot < grid->slots; slot++) {
        if (mip->values[slot] <= SHORTEST)
            continue;
        take_rates(grid, mip, slot, loads);
        nf_schedule_writer_wire(writer, wiring_at(grid, slot), &(nf_turn_groups){0});
        writer->next_lit = NF_NEVER; /* The rates already avoid the dark circuits. */
        for (uint32_t i = 0; i < grid->jobs.count; i++)
            nf_schedule_writer_send(writer, &grid->jobs.at[i].demand, NULL, NULL);
        writer->now += (nf_time)(mip->values[slot] * (double)grid->slot * (1 + MARGIN)) + 1;
    }
    nf_schedule_writer_finish(writer);
}

bool nf_grid_stretch(struct nf_grid *grid, struct nf_schedule *schedule, uint32_t jobs,
                     struct nf_error *error)
{
    struct nf_schedule_writer writer = nf_schedule_writer_make(&grid->fabric, schedule, jobs);
    struct nf_mip mip = {0};

    for (uint32_t slot = 0; slot < grid->slots; slot++) {
        double waiting = 0;

        for (const struct nf_grid_job *job = grid->jobs.at; job < grid->jobs.at + grid->jobs.count;
             job++)
            waiting += slot < job->ends[job->training->iterations - 1];
        nf_mip_column(&mip, waiting, waiting > 0 ? NF_MIP_UNBOUNDED : 1, false);
    }
    for (uint32_t slot = 0; slot < grid->slots; slot++)
        add_slot(grid, &mip, slot);
    for (uint32_t i = 0; i < grid->jobs.count; i++)
        add_job(grid, &mip, &grid->jobs.at[i]);
    bool ok = nf_mip_solve(&mip, TIME_LIMIT, error);
    if (ok) {
        drop_idle_circuits(grid, &mip);
        record(grid, &mip, &writer);
    }
    nf_arena_free(&mip.arena);
    return ok;
}
