/* A group pools its jobs' capacity with the capacity that is unused. A job sends one iteration in
 * each turn, so all run at the pace of the slowest, which pays off for jobs with similar compute
 * times. If the pool holds whole circuits, each turn may rewire them, at the cost of the
 * reconfiguration delay. */
#include "planning/optics/turns.h"

#include "planning/check/replay.h"
#include "planning/optics/wiring.h"

#include <math.h>
#include <string.h>

#define GAIN_MIN 1.02
#define TRIES 3 /* The candidates tried for each further member. */

struct grouper {
    struct nf_fabric *fabric;
    const struct nf_training *jobs;
    struct nf_allocation *allocation;
    uint16_t *ports; /* Each rack's free ports. */
    struct nf_arena *arena;
};

struct trial {
    struct nf_turn_group group;
    struct nf_free_capacity pool;
    /* NULL, or the circuits that were taken apart to put their ports in the pool. */
    nf_wiring freed;
    double gain; /* The gain in the sum of the jobs' speeds. */
};

static double period_of(const struct grouper *grouper, const struct nf_demand *demand, double rate)
{
    const struct nf_training *job = &grouper->jobs[demand->job];

    return nf_seconds(job->compute) + (double)job->bits / rate;
}

/* Returns the sum of the jobs' speeds, where a job that runs alone has a speed of 1. With a
 * `period` of 0, it uses their current rates. */
static double speed_of(const struct grouper *grouper, const struct nf_demand *const *members,
                       uint32_t count, double period)
{
    double speed = 0;

    for (uint32_t i = 0; i < count; i++)
        speed += period_of(grouper, members[i], members[i]->footprint->ceiling) /
                 (period > 0 ? period : period_of(grouper, members[i], members[i]->rate));
    return speed;
}

static double *pool_of(const struct grouper *grouper, const struct nf_demand *const *members,
                       uint32_t count, struct nf_arena *arena)
{
    double *pool =
        nf_arena_copy(arena, grouper->allocation->free, grouper->fabric->resources, sizeof *pool);

    for (uint32_t i = 0; i < count; i++) {
        for (uint32_t j = 0; j < members[i]->shares.count; j++)
            nf_uses_add(&members[i]->shares.at[j].uses, members[i]->shares.at[j].rate, pool);
    }
    return pool;
}

/* Takes apart the whole circuits that the pool has at the members' racks. */
static void free_circuits(const struct grouper *grouper, const struct nf_demand *const *members,
                          uint32_t count, struct trial *trial, struct nf_arena *arena)
{
    const struct nf_fabric *fabric = grouper->fabric;

    trial->freed = NF_NEW(arena, uint16_t, fabric->pairs);
    trial->pool.ports = nf_arena_copy(arena, grouper->ports, fabric->count, sizeof *grouper->ports);
    for (uint32_t pair = 0; pair < fabric->pairs; pair++) {
        bool is_near = false;

        for (uint32_t i = 0; grouper->allocation->wiring[pair] > 0 && i < count; i++)
            is_near |= members[i]->footprint->workers[fabric->ends[pair].a] ||
                       members[i]->footprint->workers[fabric->ends[pair].b];
        if (!is_near)
            continue;
        double rate = nf_pair_rate(fabric, pair);
        trial->freed[pair] = (uint16_t)fmin(grouper->allocation->wiring[pair],
                                            floor(trial->pool.capacities[pair] / rate + 1e-8));
        trial->pool.capacities[pair] =
            fmax(trial->pool.capacities[pair] - trial->freed[pair] * rate, 0);
        trial->pool.ports[fabric->ends[pair].a] += trial->freed[pair];
        trial->pool.ports[fabric->ends[pair].b] += trial->freed[pair];
    }
}

/* Returns false if the pool does not connect the job. */
static bool plan_turn(const struct grouper *grouper, const struct trial *trial,
                      struct nf_turn *turn, struct nf_arena *arena)
{
    struct nf_fabric *fabric = grouper->fabric;
    uint64_t rate = 0;

    if (trial->freed)
        turn->wiring = nf_wire(fabric, &trial->pool, NULL, &turn->demand, 1, arena);
    double *free = turn->wiring ? nf_capacities_with(fabric, &trial->pool, turn->wiring, arena)
                                : nf_arena_copy(arena, trial->pool.capacities, fabric->resources,
                                                sizeof *free);
    nf_divide_capacity(fabric, free, &turn->demand, 1, arena);
    for (uint32_t i = 0; i < turn->demand.shares.count; i++)
        rate += (uint64_t)turn->demand.shares.at[i].rate;
    if (rate > 0)
        turn->length =
            nf_time_to_send((nf_uint128)grouper->jobs[turn->demand.job].bits * NF_SECOND, rate);
    return rate > 0 && turn->length < NF_HORIZON / NF_TURNS_MAX / 2;
}

static struct trial try_group(const struct grouper *grouper, const struct nf_demand *const *members,
                              uint32_t count, bool rewires, struct nf_arena *arena)
{
    struct trial trial = {{.count = count}, {NULL, pool_of(grouper, members, count, arena)}};
    nf_time delay = rewires ? grouper->fabric->racks->topology->reconfigure : 0;
    nf_time end = 0;

    grouper->fabric->steps += 10 * (uint64_t)count * grouper->fabric->resources;
    if (rewires)
        free_circuits(grouper, members, count, &trial, arena);
    for (uint32_t i = 0; i < count; i++) {
        struct nf_turn *turn = &trial.group.turns[i];

        *turn = (struct nf_turn){*members[i], end + delay};
        if (!plan_turn(grouper, &trial, turn, arena))
            return trial;
        end = turn->offset + turn->length;
        trial.group.period = nf_max(nf_max(trial.group.period, end),
                                    grouper->jobs[members[i]->job].compute + turn->length);
    }
    trial.gain = speed_of(grouper, members, count, nf_seconds(trial.group.period)) -
                 GAIN_MIN * speed_of(grouper, members, count, 0);
    return trial;
}

/* An upper bound on the group's gain, as if it had the network to itself. It is 0 unless the last
 * member shares a rack with another. */
static double gain_bound_of(const struct grouper *grouper, const struct nf_demand *const *members,
                            uint32_t count, double delay)
{
    const struct nf_footprint *last = members[count - 1]->footprint;
    double longest = 0;
    double sending = 0;
    bool meets = false;

    for (uint32_t i = 0; !meets && i < (count - 1) * last->racks.count; i++)
        meets = members[i % (count - 1)]->footprint->workers[last->racks.at[i / (count - 1)]] > 0;
    for (uint32_t i = 0; meets && i < count; i++) {
        longest = fmax(longest, period_of(grouper, members[i], members[i]->footprint->ceiling));
        sending +=
            delay + (double)grouper->jobs[members[i]->job].bits / members[i]->footprint->ceiling;
    }
    grouper->fabric->steps += 40;
    return meets ? speed_of(grouper, members, count, fmax(longest, sending)) -
                       GAIN_MIN * speed_of(grouper, members, count, 0)
                 : 0;
}

struct candidate {
    uint32_t demand;
    double gain_bound;
};

static void find_candidates(const struct grouper *grouper, const struct nf_demand **members,
                            uint32_t count, const bool *taken, struct candidate candidates[TRIES])
{
    for (uint32_t i = 0; i < grouper->allocation->count; i++) {
        members[count] = &grouper->allocation->demands[i];
        struct candidate next = {i, taken[i] ? 0 : gain_bound_of(grouper, members, count + 1, 0)};

        for (size_t place = 0; place < TRIES; place++) {
            struct candidate other = candidates[place];

            candidates[place] = next.gain_bound > other.gain_bound ? next : other;
            next = next.gain_bound > other.gain_bound ? other : next;
        }
    }
}

/* Tries the most promising jobs as one more member, both with and without rewiring. Returns the
 * best, or NF_NONE. */
static uint32_t widen(const struct grouper *grouper, const struct nf_demand **members,
                      uint32_t count, const bool *taken, struct trial *best)
{
    double delay = nf_seconds(grouper->fabric->racks->topology->reconfigure);
    struct candidate candidates[TRIES] = {0};
    uint32_t chosen = NF_NONE;
    bool rewires = false;
    double gain = best->gain;

    find_candidates(grouper, members, count, taken, candidates);
    for (uint32_t i = 0; i < 2 * TRIES && candidates[i / 2].gain_bound > gain; i++) {
        struct nf_arena scratch = {0};

        members[count] = &grouper->allocation->demands[candidates[i / 2].demand];
        if (i % 2 && gain_bound_of(grouper, members, count + 1, delay) <= gain)
            continue;
        double own = try_group(grouper, members, count + 1, i % 2, &scratch).gain;
        nf_arena_free(&scratch);
        if (own > gain + 1e-6) {
            gain = own;
            chosen = candidates[i / 2].demand;
            rewires = i % 2;
        }
    }
    if (chosen != NF_NONE) {
        members[count] = &grouper->allocation->demands[chosen];
        *best = try_group(grouper, members, count + 1, rewires, grouper->arena);
    }
    return chosen;
}

/* The group reserves the most of each resource that any of its turns uses. */
static void reserve_turn(const struct grouper *grouper, struct trial *trial,
                         const struct nf_turn *turn)
{
    const struct nf_fabric *fabric = grouper->fabric;
    struct nf_arena arena = {0};
    double *left = turn->wiring ? nf_capacities_with(fabric, &trial->pool, turn->wiring, &arena)
                                : nf_arena_copy(&arena, trial->pool.capacities, fabric->resources,
                                                sizeof *left);
    const uint16_t *ports =
        turn->wiring ? nf_ports_left(fabric, trial->pool.ports, turn->wiring, &arena) : NULL;

    trial->group.hash = nf_mix(nf_mix(trial->group.hash + turn->demand.job) + turn->offset) +
                        turn->length + trial->group.period;
    for (uint32_t i = 0; i < turn->demand.shares.count; i++)
        nf_uses_add(&turn->demand.shares.at[i].uses, -turn->demand.shares.at[i].rate, left);
    for (uint32_t i = 0; i < fabric->resources; i++)
        grouper->allocation->free[i] = fmax(fmin(grouper->allocation->free[i], left[i]), 0);
    for (uint32_t rack = 0; ports && rack < fabric->count; rack++)
        grouper->ports[rack] = (uint16_t)nf_min(grouper->ports[rack], ports[rack]);
    for (uint32_t pair = 0; ports && pair < fabric->pairs; pair++)
        trial->group.hash += turn->wiring[pair] * nf_mix(pair + turn->offset);
    nf_arena_free(&arena);
}

static void reserve(const struct grouper *grouper, struct trial *trial)
{
    const struct nf_fabric *fabric = grouper->fabric;

    memcpy(grouper->allocation->free, trial->pool.capacities, fabric->resources * sizeof(double));
    if (trial->freed)
        memcpy(grouper->ports, trial->pool.ports, fabric->count * sizeof *grouper->ports);
    for (uint32_t pair = 0; trial->freed && pair < fabric->pairs; pair++)
        grouper->allocation->wiring[pair] -= trial->freed[pair];
    for (uint32_t i = 0; i < trial->group.count; i++)
        reserve_turn(grouper, trial, &trial->group.turns[i]);
}

nf_turn_groups nf_form_groups(struct nf_fabric *fabric, const struct nf_training *jobs,
                              struct nf_allocation *allocation, uint64_t steps,
                              struct nf_arena *arena)
{
    struct grouper grouper = {
        fabric, jobs, allocation,
        nf_ports_left(fabric, fabric->available.ports, allocation->wiring, arena), arena};
    bool *taken = NF_NEW(arena, bool, allocation->count);
    nf_turn_groups groups = {0};

    steps += fabric->steps;
    for (uint32_t first = 0; first < allocation->count && fabric->steps < steps; first++) {
        const struct nf_demand *members[NF_TURNS_MAX] = {&allocation->demands[first]};
        struct trial best = {0};

        for (uint32_t count = 1, last = first; last != NF_NONE && !taken[last]; count++) {
            taken[last] = true;
            last = count < NF_TURNS_MAX ? widen(&grouper, members, count, taken, &best) : NF_NONE;
        }
        if (best.group.count == 0)
            continue;
        reserve(&grouper, &best);
        NF_PUSH(arena, groups, best.group);
    }
    return groups;
}
