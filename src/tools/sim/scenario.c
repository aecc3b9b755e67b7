#include "tools/sim/scenario.h"

#include "plan/trees.h"
#include "tools/sim/operators.h"
#include "tools/sim/site.h"

#include <stdlib.h>

#define RANKS_MAX 200
#define BLOCKS_A_RUN 12000 /* over all ranks and operations, at most: keeps a seed quick */

/* A chance of up to `most` in half of the draws, with the worst case well represented. */
static double draw_trouble(uint64_t *random, double most)
{
    if (nf_draw_chance(random, 0.5))
        return 0;
    return most * (double)nf_min(1 + nf_draw_below(random, 120), 100) / 100;
}

static struct nf_sim_links draw_links(uint64_t *random)
{
    struct nf_sim_links links = {0};

    links.delay = (5 * NF_MICROSECOND) << nf_draw_below(random, 11);
    links.loss = draw_trouble(random, 0.2);
    links.duplication = draw_trouble(random, 0.1);
    links.reordering = draw_trouble(random, 0.3);
    if (nf_draw_chance(random, 0.5)) {
        links.rate = UINT64_C(10000000) << nf_draw_below(random, 11);
        links.queue = nf_draw_chance(random, 0.3) ? (8 * NF_KIB) << nf_draw_below(random, 5) : 0;
        links.mark_above = nf_draw_chance(random, 0.3) ? 4 * NF_KIB : 0;
    }
    return links;
}

struct nf_scenario nf_scenario_draw(uint64_t seed)
{
    static const uint32_t rank_limits[] = {4, 12, 12, 40, RANKS_MAX};
    struct nf_scenario scenario = {.seed = seed, .plan_seed = seed};
    uint64_t state = nf_mix(seed);
    uint64_t *random = &state;

    scenario.ranks = 1 + (uint32_t)nf_draw_below(random, rank_limits[seed % 5]);
    scenario.aggregators = (uint32_t)nf_draw_below(random, 4);
    scenario.flows = 1 + (uint32_t)nf_draw_below(random, 3);
    scenario.random_trees = nf_draw_chance(random, 0.4);
    scenario.block = NF_BLOCK_MIN + NF_BLOCK_ALIGN * (uint32_t)nf_draw_below(random, 24);
    scenario.window = 1U << nf_draw_below(random, 8);
    scenario.first_sequence = UINT32_MAX - (uint32_t)nf_draw_below(random, 40);
    scenario.links = draw_links(random);
    scenario.operations = 1 + (uint32_t)nf_draw_below(random, 8);
    scenario.depth = 1 + (uint32_t)nf_draw_below(random, 4);
    scenario.bytes =
        (uint64_t)scenario.block * nf_max(BLOCKS_A_RUN / scenario.ranks / scenario.operations, 80);
    scenario.mismatch = scenario.ranks > 1 && nf_draw_chance(random, 0.1);
    scenario.stalls = draw_trouble(random, 0.5);
    scenario.stall = NF_MILLISECOND << nf_draw_below(random, 15);
    scenario.machines = nf_draw_chance(random, 0.4) ? 1 + (uint32_t)nf_draw_below(random, 9) : 0;
    scenario.plugins = nf_draw_chance(random, 0.3);
    if (nf_draw_chance(random, 0.5))
        scenario.modes.reproducible = (uint8_t)nf_draw_below(random, NF_REPRODUCIBLE_COUNT);
    if (scenario.modes.reproducible != NF_REPRODUCIBLE_INVARIANT && nf_draw_chance(random, 0.4))
        scenario.modes.wire = (uint8_t)nf_draw_below(random, NF_WIRE_COUNT);
    scenario.measures = nf_draw_chance(random, 0.5);
    scenario.upsets = nf_draw_chance(random, 0.7) ? 1 + (uint32_t)nf_draw_below(random, 8) : 0;
    scenario.consecutive = nf_draw_chance(random, 0.4);
    scenario.pool = nf_draw_chance(random, 0.5) ? 1 + (uint32_t)nf_draw_below(random, 12) : 0;
    return scenario;
}

/* Takes an aggregator out of the tree if no rank ended up below it. */
static void prune(const struct nf_plan *plan, uint32_t lane, const uint32_t *order)
{
    for (uint32_t i = plan->hosts - 1; i > 0; i--) {
        if (order[i] >= plan->ranks && nf_plan_children(plan, lane, order[i]) == 0)
            plan->lanes[lane].parents[order[i]] = NF_ABSENT;
    }
}

/* Each host hangs under one that came before it in a random order. A small `spread` keeps to the
 * earliest of those, for a flat tree. */
static void draw_tree(const struct nf_plan *plan, uint32_t lane, uint32_t *order, uint64_t *random)
{
    uint32_t *parents = plan->lanes[lane].parents;
    uint64_t spread = 1 + nf_draw_below(random, plan->hosts);

    for (uint32_t i = 0; i < plan->hosts; i++) {
        uint64_t other = nf_draw_below(random, i + 1);

        order[i] = order[other];
        order[other] = i;
    }
    parents[order[0]] = NF_ROOT;
    for (uint32_t i = 1; i < plan->hosts; i++) {
        uint64_t above = nf_draw_below(random, nf_min(i, spread));

        while (nf_plan_children(plan, lane, order[above]) == NF_CHILDREN_MAX)
            above = (above + 1) % i;
        parents[order[i]] = order[above];
    }
    prune(plan, lane, order);
}

static uint64_t lacking_in(const struct nf_scenario *scenario)
{
    return scenario->plugins && scenario->aggregators > 0 ? NF_SIM_LACKING : 0;
}

static bool draw_trees(const struct nf_scenario *scenario, struct nf_plan *plan)
{
    struct nf_error ignored;
    uint64_t random = nf_mix(scenario->plan_seed + 1);
    uint32_t lanes = 1 + (uint32_t)nf_draw_below(&random, 6);
    uint32_t *order = calloc(plan->hosts, sizeof *order);

    while (order && plan->lane_count < lanes && nf_plan_add_lane(plan))
        draw_tree(plan, plan->lane_count - 1, order, &random);
    free(order);
    plan->set_count = 1 + (uint32_t)nf_draw_below(&random, NF_SETS_MAX - 2);
    for (uint32_t i = 0; i < plan->set_count; i++) {
        struct nf_plan_set *set = &plan->sets[i];

        set->bytes_max = scenario->bytes * (i + 1) / 8;
        set->in_step = nf_draw_chance(&random, 0.5);
        set->paced = nf_draw_chance(&random, 0.5);
        for (uint32_t lane = 0; lane < lanes; lane++)
            set->shares[lane] = (uint16_t)nf_draw_below(&random, 5);
        set->shares[nf_draw_below(&random, lanes)]++;
    }
    return plan->lane_count == lanes &&
           nf_plan_add_spare_trees(plan, lacking_in(scenario), &ignored);
}

static bool make_standard_trees(const struct nf_scenario *scenario, struct nf_plan *plan)
{
    struct nf_tree_options wishes = {NULL, scenario->measures, scenario->flows,
                                     lacking_in(scenario)};
    struct nf_error ignored;

    return nf_plan_make_trees(plan, &wishes, &ignored);
}

uint32_t *nf_scenario_machines(const struct nf_scenario *scenario)
{
    uint64_t random = nf_mix(scenario->plan_seed + 2);
    uint32_t *machines = calloc(scenario->ranks, sizeof *machines);

    for (uint32_t rank = 0, count = 0; machines && rank < scenario->ranks; rank++) {
        uint64_t drawn = scenario->machines ? nf_draw_below(&random, scenario->machines) : rank;

        if (scenario->machines && scenario->consecutive && rank > 0)
            drawn = count - (nf_draw_below(&random, scenario->ranks) >= scenario->machines - 1);
        machines[rank] = drawn < count ? (uint32_t)drawn : count++;
    }
    return machines;
}

bool nf_scenario_plan(const struct nf_scenario *scenario, const uint32_t *machines,
                      struct nf_plan *plan, struct nf_error *error)
{
    *plan = (struct nf_plan){
        .token = nf_mix(scenario->seed),
        .epoch = 1,
        .ranks = scenario->ranks,
        .hosts = scenario->ranks + scenario->aggregators,
        .machines = machines,
        .block = scenario->block,
        .first_sequence = scenario->first_sequence,
        .modes = scenario->modes,
        .catalog = scenario->plugins ? &nf_sim_ranks_catalog : NULL,
    };
    if (scenario->site)
        return nf_sim_site_plan(scenario, plan, error) && nf_plan_check(plan, error);
    if (!(scenario->random_trees ? draw_trees : make_standard_trees)(scenario, plan))
        return nf_fail_memory(error);
    for (uint32_t i = 0; i < plan->lane_count; i++) {
        plan->lanes[i].window = plan->lanes[i].credit = scenario->window;
        plan->lanes[i].pool = scenario->pool > 0 ? scenario->pool : scenario->window;
    }
    return nf_plan_check(plan, error);
}
