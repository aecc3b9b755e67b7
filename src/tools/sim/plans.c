#include "tools/sim/plans.h"

#include "plan/limits.h"
#include "tools/sim/site.h"

#include <stdlib.h>

#define RANDOM_SETS_MAX 4

struct nf_sim_shared_plan {
    struct nf_sim_shared_plan *next;
    uint64_t key;
    struct nf_plan plan;
};

static struct nf_sim_plans *plans_of(struct nf_tree_builder *builder)
{
    return NF_CONTAINER(builder, struct nf_sim_plans, builder);
}

/* ---- Random trees ---- */

/* Takes an aggregator out of the tree if no rank ended up below it. */
static void prune(const struct nf_plan *plan, uint32_t lane, const uint32_t *order, uint32_t count)
{
    for (uint32_t i = count - 1; i > 0; i--) {
        if (order[i] >= plan->ranks && nf_plan_children(plan, lane, order[i]) == 0)
            plan->lanes[lane].parents[order[i]] = NF_ABSENT;
    }
}

/* Each host hangs under one that came before it in a random order. A small `spread` keeps to the
 * earliest of those, for a flat tree. */
static void draw_tree(const struct nf_plan *plan, const struct nf_tree_options *options,
                      uint32_t lane, uint64_t *random)
{
    uint32_t *parents = plan->lanes[lane].parents;
    uint32_t *order = nf_need(calloc(plan->participants, sizeof *order));
    uint64_t spread = 1 + nf_draw_below(random, plan->participants);
    uint32_t count = 0;

    for (uint32_t host = 0; host < plan->participants; host++) {
        if (host >= plan->ranks && !nf_tree_options_use(options, host - plan->ranks))
            continue;
        uint64_t other = nf_draw_below(random, count + 1);
        order[count++] = order[other];
        order[other] = host;
    }
    parents[order[0]] = NF_ROOT;
    for (uint32_t i = 1; i < count; i++) {
        uint64_t above = nf_draw_below(random, nf_min(i, spread));

        while (nf_plan_children(plan, lane, order[above]) == NF_CHILDREN_MAX)
            above = (above + 1) % i;
        parents[order[i]] = order[above];
    }
    prune(plan, lane, order, count);
    free(order);
}

/* The first plan's trees depend on the plan seed alone. */
static uint64_t seed_of(const struct nf_scenario *scenario, const struct nf_plan *plan)
{
    return plan->epoch == 1 ? scenario->plan_seed : nf_mix(scenario->seed) + plan->epoch;
}

static bool draw_trees(const struct nf_scenario *scenario, struct nf_plan *plan,
                       const struct nf_tree_options *options, struct nf_error *error)
{
    uint64_t random = nf_mix(seed_of(scenario, plan) + 1);
    uint32_t lanes = 1 + (uint32_t)nf_draw_below(&random, 6);

    for (uint32_t lane = 0; lane < lanes; lane++) {
        nf_need(nf_plan_add_lane(plan));
        draw_tree(plan, options, lane, &random);
    }
    plan->set_count = 1 + (uint32_t)nf_draw_below(&random, RANDOM_SETS_MAX);
    for (uint32_t i = 0; i < plan->set_count; i++) {
        struct nf_plan_set *set = &plan->sets[i];

        set->bytes_max = scenario->bytes * (i + 1) / 8;
        set->in_step = nf_draw_chance(&random, 0.5);
        set->paced = nf_draw_chance(&random, 0.5);
        for (uint32_t lane = 0; lane < lanes; lane++)
            set->shares[lane] = (uint16_t)nf_draw_below(&random, 5);
        set->shares[nf_draw_below(&random, lanes)]++;
    }
    return nf_plan_add_spare_trees(plan, options->lacking, error);
}

/* ---- The builder ---- */

/* A hash of all that the trees depend on, so that ranks which disagree get different ones. */
static uint64_t key_of(const struct nf_plan *plan, const struct nf_tree_options *options)
{
    const uint64_t parts[] = {plan->token,      plan->epoch,       plan->participants,
                              plan->block,      options->measures, options->flows,
                              options->lacking, options->duplex};
    uint64_t key = 0;

    for (size_t i = 0; i < NF_LENGTH(parts); i++)
        key = nf_mix(key + parts[i]);
    for (uint32_t i = 0; i < plan->participants - plan->ranks; i++)
        key = nf_mix(key + nf_tree_options_use(options, i));
    return key;
}

/* A plan without an epoch is never run. The session asks for it to validate the ranks' paths. */
static bool make_new_trees(const struct nf_scenario *scenario, struct nf_plan *plan,
                           const struct nf_tree_options *options, struct nf_error *error)
{
    plan->first_sequence = scenario->first_sequence;
    plan->unshared_max = scenario->bytes / 16; /* Its operations are small for real threads. */
    if (plan->epoch > 0 && scenario->site)
        return nf_sim_site_make_trees(scenario->site, plan, options, error);
    if (plan->epoch > 0 && scenario->random_trees && !plan->is_isolated)
        return draw_trees(scenario, plan, options, error);
    return nf_plan_make_trees(plan, options, error);
}

static bool make_trees(struct nf_tree_builder *builder, struct nf_plan *plan,
                       const struct nf_tree_options *options, struct nf_error *error)
{
    struct nf_sim_plans *plans = plans_of(builder);
    struct nf_sim_shared_plan *shared = plans->shared;
    uint64_t key = key_of(plan, options);

    while (shared && shared->key != key)
        shared = shared->next;
    if (!shared) {
        shared = NF_NEW(&plans->world->arena, struct nf_sim_shared_plan, 1);
        *shared = (struct nf_sim_shared_plan){plans->shared, key, *plan};
        plans->shared = shared;
        if (!make_new_trees(plans->world->scenario, &shared->plan, options, error))
            return false;
    }
    *plan = shared->plan;
    return true;
}

static void draw_limits(const struct nf_scenario *scenario, struct nf_plan *plan, bool is_first)
{
    uint32_t window = is_first ? scenario->window : 1U << nf_mix(seed_of(scenario, plan)) % 8;

    for (uint32_t i = 0; i < plan->lane_count; i++) {
        plan->lanes[i].window = plan->lanes[i].credit = window;
        plan->lanes[i].pool = scenario->pool > 0 ? scenario->pool : window;
    }
}

/* The sockets hold any number of packets. */
static bool set_limits(struct nf_tree_builder *builder, struct nf_plan *plan, uint32_t ports,
                       uint32_t capacity, struct nf_error *error)
{
    struct nf_sim_plans *plans = plans_of(builder);
    const struct nf_scenario *scenario = plans->world->scenario;
    bool is_first = plans->first.lane_count == 0;

    (void)ports;
    (void)capacity;
    if (is_first)
        plans->first = *plan;
    if (is_first && scenario->site)
        nf_sim_site_lay(scenario->site, &plans->world->network, &plans->first);
    if (scenario->window == 0)
        return nf_plan_set_limits(plan, NF_FLOWS_MAX, UINT32_MAX, error);
    draw_limits(scenario, plan, is_first);
    return true;
}

/* The shared trees last as long as the simulation. */
static void keep_trees(struct nf_tree_builder *builder, struct nf_plan *plan)
{
    (void)builder;
    plan->lane_count = plan->set_count = 0;
}

struct nf_sim_plans *nf_sim_plans_create(struct nf_sim_world *world)
{
    struct nf_sim_plans *plans = NF_NEW(&world->arena, struct nf_sim_plans, 1);

    *plans = (struct nf_sim_plans){{make_trees, set_limits, keep_trees}, world};
    return plans;
}

void nf_sim_plans_free(struct nf_sim_plans *plans)
{
    for (struct nf_sim_shared_plan *shared = plans->shared; shared; shared = shared->next)
        nf_plan_free(&shared->plan);
}
