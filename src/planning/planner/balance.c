#include "planning/planner/balance.h"

#include "planning/planner/grow.h"

#include <math.h>

/* Low powers spread the load widely. High ones see only the fullest resources. */
#define FIRST_SQUARINGS 3
#define LAST_SQUARINGS 5

struct balancer {
    struct nf_arena arena;
    struct nf_problem *problem;
    struct nf_graph *const *graphs;
    struct nf_growth growth;
};

static struct balancer start(struct nf_problem *problem, struct nf_graph *const *graphs,
                             uint64_t *random)
{
    struct balancer balancer = {{0}, problem, graphs, {.random = random}};

    balancer.growth.pricing.prices = NF_NEW(&balancer.arena, double, problem->resources);
    balancer.growth.pricing.loads = NF_NEW(&balancer.arena, double, problem->resources);
    return balancer;
}

/* Grows a tree in place of the stripe's, which it starts from if there is one. */
static void regrow(struct balancer *balancer, struct nf_graph *graph, struct nf_stripe *stripe)
{
    struct nf_growth growth = balancer->growth;
    struct nf_arena arena = {0};
    const struct nf_tree *old = stripe->tree;
    uint32_t *start = NF_NEW(&arena, uint32_t, graph->participants);

    if (old) {
        nf_uses_add(&old->uses, -stripe->rate, growth.pricing.loads);
        for (uint32_t participant = 0; participant < graph->participants; participant++) {
            uint32_t parent = old->parents[graph->task->participants.at[participant]];

            start[participant] = parent == NF_NONE ? NF_NONE : graph->participant_of[parent];
        }
        growth.root = graph->task->job->servers.count > 0
                          ? graph->participant_of[old->root]
                          : nf_graph_root(graph, 0, nf_random(growth.random));
        nf_graph_reroot(start, growth.root);
        growth.start = start;
    }
    growth.pricing.rate = stripe->rate;
    nf_pricing_update(balancer->problem, &growth.pricing);
    nf_graph_reroute(graph, growth.pricing.prices);
    stripe->tree = nf_graph_tree(graph, growth.root, nf_grow(graph, &growth, &arena));
    nf_uses_add(&stripe->tree->uses, stripe->rate, growth.pricing.loads);
    nf_arena_free(&arena);
}

static void regrow_all(struct balancer *balancer, nf_stripes *stripes, unsigned squarings)
{
    balancer->growth.pricing.squarings = squarings;
    for (uint32_t i = 0; i < stripes->count; i++)
        regrow(balancer, balancer->graphs[stripes->at[i].tree->task->number], &stripes->at[i]);
}

nf_stripes nf_balance_afresh(struct nf_problem *problem, struct nf_graph *const *graphs,
                             uint32_t trees, double delay_cost, uint64_t *random)
{
    static const double openings[] = {0.02, 0.1, 0.4};
    struct balancer balancer = start(problem, graphs, random);
    struct nf_growth *growth = &balancer.growth;
    nf_stripes stripes = {0};
    double level = INFINITY;

    for (uint32_t i = 0; i < problem->task_count; i++)
        level = fmin(level, problem->tasks[i].ceiling / problem->tasks[i].job->weight);
    growth->pricing.squarings = FIRST_SQUARINGS;
    growth->delay_cost = delay_cost;
    uint64_t turn = nf_random(random) >> 1;
    for (uint32_t i = 0; i < trees * problem->task_count; i++) {
        struct nf_graph *graph = graphs[i % problem->task_count];
        struct nf_stripe stripe = {NULL, level * graph->task->job->weight / trees};
        uint64_t server = (turn + i / problem->task_count) % nf_graph_root_count(graph);

        growth->root = nf_graph_root(graph, (uint32_t)server, nf_random(random));
        growth->opening = openings[i == 0 ? 0 : nf_draw_below(random, NF_LENGTH(openings))];
        regrow(&balancer, graph, &stripe);
        NF_PUSH(&problem->arena, stripes, stripe);
    }
    for (unsigned power = FIRST_SQUARINGS; stripes.count > 1 && power < LAST_SQUARINGS; power++)
        regrow_all(&balancer, &stripes, power);
    nf_arena_free(&balancer.arena);
    return stripes;
}

nf_stripes nf_balance_again(struct nf_problem *problem, struct nf_graph *const *graphs,
                            const nf_stripes *solution, uint64_t *random)
{
    struct balancer balancer = start(problem, graphs, random);
    nf_stripes stripes = {0};

    for (uint32_t i = 0; i < solution->count; i++) {
        nf_uses_add(&solution->at[i].tree->uses, solution->at[i].rate,
                    balancer.growth.pricing.loads);
        NF_PUSH(&problem->arena, stripes, solution->at[i]);
    }
    regrow_all(&balancer, &stripes,
               FIRST_SQUARINGS + 1 + (unsigned)nf_draw_below(random, LAST_SQUARINGS - 2));
    nf_arena_free(&balancer.arena);
    return stripes;
}
