/* In rounds, each job takes the cheapest tree under the load of all the trees so far. Then all
 * rates rise together, and a tree stops when something that it uses is full. Further passes pick up
 * what is left. */
#include "planning/optics/rates.h"

#include "planning/optics/steiner.h"

#include <math.h>

/* The least rounds in the first pass. A job's rounds are a multiple of its racks, because a ring
 * has one tree for each rack. */
#define ROUNDS_MIN 6
#define ROUNDS_MAX 64
#define LATER_ROUNDS 2
#define PASSES 3
/* A later pass uses only resources with this fraction of the job's rate free. */
#define WORTHWHILE 0.02
/* A job without a rate is costed as if it had this fraction of its ceiling. */
#define UNSERVED 1e-3
#define TIER_FACTOR 1e-5

struct division {
    struct nf_fabric *fabric;
    double *free;
    struct nf_demand *demands;
    uint32_t count;
    struct nf_arena *arena;
};

/* ---- Trees ---- */

static uint32_t rounds_for(const struct nf_demand *demand, unsigned pass, uint32_t most)
{
    uint32_t racks = demand->footprint->racks.count;

    if (racks == 1)
        return 1;
    uint64_t rounds =
        pass > 0 ? LATER_ROUNDS : nf_min(nf_divide_up(ROUNDS_MIN, racks) * racks, ROUNDS_MAX);
    return (uint32_t)nf_min(rounds, nf_max(most, 1));
}

/* Estimates each job's rate as its ceiling, shared by weight with the other jobs at its busiest
 * rack. */
static double *guess_rates(const struct division *division)
{
    double *crowds = NF_NEW(division->arena, double, division->fabric->count);
    double *guesses = NF_NEW(division->arena, double, division->count);

    for (const struct nf_demand *demand = division->demands;
         demand < division->demands + division->count; demand++) {
        for (uint32_t i = 0;
             demand->footprint->racks.count > 1 && i < demand->footprint->racks.count; i++)
            crowds[demand->footprint->racks.at[i]] += demand->weight;
    }
    for (uint32_t job = 0; job < division->count; job++) {
        const struct nf_demand *demand = &division->demands[job];
        double crowd = demand->weight;

        for (uint32_t i = 0;
             demand->footprint->racks.count > 1 && i < demand->footprint->racks.count; i++)
            crowd = fmax(crowd, crowds[demand->footprint->racks.at[i]]);
        guesses[job] = fmax(demand->footprint->ceiling * demand->weight / crowd - demand->rate,
                            WORTHWHILE * demand->rate);
    }
    return guesses;
}

/* A tree with a long detour takes more from other jobs than it gains, so its rate rises slowly. */
static void add_tree(const struct division *division, struct nf_residual_graph *residual,
                     struct nf_demand *demand, const struct nf_rack_tree *tree, double load)
{
    struct nf_share share = nf_share_of(division->fabric, demand->footprint, tree, division->arena);
    double directness =
        tree->count > 1 ? (demand->footprint->racks.count - 1.0) / (tree->count - 1) : 1;
    uint32_t i = 0;

    nf_uses_add(&share.uses, load, residual->loads);
    while (i < demand->shares.count && demand->shares.at[i].hash != share.hash)
        i++;
    if (i == demand->shares.count)
        NF_PUSH(division->arena, demand->shares, share);
    demand->shares.at[i].pace += directness * directness;
}

/* Returns whether it found any tree. */
static bool find_trees(const struct division *division, unsigned pass, bool *exhausted)
{
    struct nf_residual_graph residual =
        nf_residual_graph_make(division->fabric, division->free, division->arena);
    const double *guesses = guess_rates(division);
    struct nf_branch branches[NF_RACKS_MAX];
    struct nf_rack_tree tree = {.branches = branches};
    uint32_t round = 0;

    for (bool found = true; found; round++) {
        found = false;
        for (uint32_t job = 0; job < division->count; job++) {
            struct nf_demand *demand = &division->demands[job];
            const nf_numbers *racks = &demand->footprint->racks;
            uint32_t rounds = rounds_for(demand, pass, division->fabric->trees / division->count);

            if (exhausted[job] || round >= rounds)
                continue;
            residual.least = fmax(WORTHWHILE * demand->rate, 1);
            exhausted[job] = !nf_steiner_tree(&residual, demand->footprint,
                                              racks->at[round % racks->count], &tree);
            if (!exhausted[job])
                add_tree(division, &residual, demand, &tree, guesses[job] / rounds);
            found |= !exhausted[job];
        }
    }
    return round > 1;
}

/* ---- Rates ---- */

/* Stops the trees that use a full resource, and scales the others' paces to add up to the job's
 * weight. Returns whether any tree is still rising. */
static bool set_paces(const struct division *division, struct nf_demand *demand)
{
    if (demand->shares.count == 0)
        return false;
    struct nf_share *end = demand->shares.at + demand->shares.count;
    double total = 0;

    for (struct nf_share *share = demand->shares.at; share < end; share++) {
        for (uint32_t i = 0; share->pace > 0 && i < share->uses.count; i++)
            share->pace = division->free[share->uses.at[i].resource] > 0 ? share->pace : 0;
        total += share->pace;
    }
    for (struct nf_share *share = demand->shares.at; total > 0 && share < end; share++)
        share->pace *= demand->weight / total;
    return total > 0;
}

/* Adds the job's part to each resource's growth in load, and lists the resources that had none. */
static void note_growth(const struct division *division, const struct nf_demand *demand,
                        double *growth, nf_numbers *growing)
{
    for (const struct nf_share *share = demand->shares.at;
         share < demand->shares.at + demand->shares.count; share++) {
        for (uint32_t i = 0; share->pace > 0 && i < share->uses.count; i++) {
            if (growth[share->uses.at[i].resource] == 0)
                growing->at[growing->count++] = share->uses.at[i].resource;
            growth[share->uses.at[i].resource] += share->pace * share->uses.at[i].amount;
        }
        division->fabric->steps += share->pace > 0 ? 4 * share->uses.count : 1;
    }
}

/* Uses up the resources until the first is full, and returns how far the rates have risen. */
static double spend(const struct division *division, double *growth, nf_numbers *growing)
{
    double step = INFINITY;

    for (uint32_t i = 0; i < growing->count; i++)
        step = fmin(step, division->free[growing->at[i]] / growth[growing->at[i]]);
    for (; growing->count > 0; growing->count--) {
        uint32_t resource = growing->at[growing->count - 1];
        double left = division->free[resource] - step * growth[resource];

        division->free[resource] = left > 1e-9 * division->free[resource] ? left : 0;
        growth[resource] = 0;
    }
    return step;
}

static void raise_rates(const struct division *division)
{
    double *growth = NF_NEW(division->arena, double, division->fabric->resources);
    nf_numbers growing = {NF_NEW(division->arena, uint32_t, division->fabric->resources)};
    nf_numbers rising = {NF_NEW(division->arena, uint32_t, division->count)};

    for (; rising.count < division->count; rising.count++)
        rising.at[rising.count] = rising.count;
    while (rising.count > 0) {
        for (uint32_t i = rising.count; i-- > 0;) {
            if (set_paces(division, &division->demands[rising.at[i]]))
                note_growth(division, &division->demands[rising.at[i]], growth, &growing);
            else
                rising.at[i] = rising.at[--rising.count];
        }
        double step = spend(division, growth, &growing);
        for (uint32_t i = 0; i < rising.count; i++) {
            struct nf_demand *demand = &division->demands[rising.at[i]];

            demand->rate += step * demand->weight;
            for (uint32_t j = 0; j < demand->shares.count; j++)
                demand->shares.at[j].rate += step * demand->shares.at[j].pace;
        }
    }
}

void nf_divide_capacity(struct nf_fabric *fabric, double *free, struct nf_demand *demands,
                        uint32_t count, struct nf_arena *arena)
{
    bool *exhausted = NF_NEW(arena, bool, count);

    for (uint32_t i = 0; i < count; i++)
        demands[i] = (struct nf_demand){demands[i].footprint, demands[i].weight, demands[i].tier,
                                        demands[i].job};
    for (uint32_t first = 0, end = 0; first < count; first = end) {
        end = nf_tier_end(demands, count, first);
        struct division division = {fabric, free, demands + first, end - first, arena};

        for (unsigned pass = 0; pass < PASSES && find_trees(&division, pass, exhausted + first);
             pass++)
            raise_rates(&division);
    }
}

double nf_demand_cost(const struct nf_demand *demand, double rate)
{
    return pow(TIER_FACTOR, demand->tier) * demand->weight * demand->weight /
           (rate + UNSERVED * demand->footprint->ceiling);
}
