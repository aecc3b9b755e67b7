#include "planning/planner/columns.h"

#include "planning/planner/ascent.h"
#include "planning/planner/grow.h"
#include "planning/planner/master.h"

#include <math.h>
#include <string.h>

#define GAP 1e-6
#define GAIN_MIN 1e-7
/* A small price on all resources, so that the shorter of two free routes wins. */
#define PRICE_FLOOR 1e-7
#define FRESH_TRIES 6
#define SPARE_COLUMNS 150

struct generator {
    struct nf_arena arena;
    struct nf_problem *problem;
    struct nf_graph *const *graphs;
    nf_proofs *proofs;
    uint64_t steps_max;
    uint64_t random;
    double *duals; /* The master problem's dual prices. */
    /* The cost of each job's cheapest tree in the master problem, at those prices. */
    double *to_beat;
    double *prices;  /* The prices at which trees are grown. */
    double *centre;  /* The prices that proved the tightest bound on this level. */
    double ceiling;  /* That bound. */
    uint32_t frozen; /* The number of frozen jobs when the bound was last reset. */
    bool added;
};

static double cost_of(struct nf_graph *graph, const uint32_t *parents, const double *prices)
{
    double cost = 0;

    for (uint32_t participant = 0; participant < graph->participants; participant++) {
        if (parents[participant] != NF_NONE)
            cost += nf_graph_cost(graph, nf_graph_edge(graph, participant, parents[participant]),
                                  prices);
    }
    return cost;
}

static void offer(struct generator *generator, struct nf_master *master, struct nf_graph *graph,
                  const struct nf_growth *growth)
{
    struct nf_arena arena = {0};
    uint32_t *parents = nf_grow(graph, growth, &arena);
    double to_beat = generator->to_beat[graph->task->number] * (1 - GAIN_MIN);

    if (cost_of(graph, parents, generator->duals) < to_beat) {
        const struct nf_tree *tree = nf_graph_tree(graph, growth->root, parents);

        if (!tree->too_wide && nf_uses_cost(&tree->uses, generator->duals) < to_beat) {
            nf_master_add(master, tree);
            generator->added = true;
        }
    }
    nf_arena_free(&arena);
}

/* Returns the least that a tree of the job can cost. */
static double price_job(struct generator *generator, struct nf_master *master,
                        struct nf_graph *graph, int fresh_tries)
{
    struct nf_growth growth = {{generator->prices}, .random = &generator->random};
    double least = INFINITY;

    nf_graph_reroute(graph, generator->prices);
    for (uint32_t i = 0; i < nf_graph_root_count(graph); i++) {
        struct nf_arena arena = {0};

        growth.root = nf_graph_root(graph, i, nf_random(&generator->random));
        struct nf_ascent ascent = nf_ascend(graph, growth.root, generator->prices, &arena);
        least = fmin(least, ascent.least);
        growth.start = ascent.parents;
        offer(generator, master, graph, &growth);
        growth.start = NULL;
        for (int attempt = 0; attempt < fresh_tries; attempt++) {
            growth.opening = nf_draw_fraction(&generator->random);
            offer(generator, master, graph, &growth);
        }
        nf_arena_free(&arena);
    }
    return least;
}

static double level_proved(const struct nf_master *master, const double *proof)
{
    double left = 1;
    double cost = 0;

    for (uint32_t i = 0; i < master->problem->task_count; i++) {
        if (master->frozen[i] >= 0)
            left -= master->frozen[i] * proof[i];
        else
            cost += master->problem->tasks[i].job->weight * proof[i];
    }
    return cost > 0 ? left / cost : INFINITY;
}

/* The master's own prices swing from one extreme to another. So trees are grown at a point between
 * them and the best prices so far, which is Wentges's smoothing. */
static void price_all(struct generator *generator, struct nf_master *master, double smoothing)
{
    struct nf_problem *problem = generator->problem;
    double *proof = NF_NEW(&problem->arena, double, problem->task_count);
    double total = 0;

    for (uint32_t i = 0; i < problem->resources; i++) {
        if (problem->capacities[i] == 0)
            continue;
        generator->prices[i] = smoothing * generator->centre[i] +
                               (1 - smoothing) * generator->duals[i] +
                               PRICE_FLOOR / problem->resources / problem->capacities[i];
        total += generator->prices[i] * problem->capacities[i];
    }
    for (uint32_t i = 0; i < problem->task_count; i++)
        proof[i] =
            price_job(generator, master, generator->graphs[i], smoothing > 0 ? 1 : FRESH_TRIES) /
            total;
    if (level_proved(master, proof) < generator->ceiling) {
        generator->ceiling = level_proved(master, proof);
        memcpy(generator->centre, generator->prices, problem->resources * sizeof(double));
        NF_PUSH(&problem->arena, *generator->proofs, proof);
    }
}

/* Reads the master problem's solution. Returns whether the cut bounds prove that the level can rise
 * no further. */
static bool look_at(struct generator *generator, const struct nf_master *master)
{
    const struct nf_problem *problem = generator->problem;
    uint32_t frozen = 0;
    bool proved = false;

    nf_master_prices(master, generator->duals);
    for (uint32_t i = 0; i < problem->task_count; i++) {
        generator->to_beat[i] = INFINITY;
        frozen += master->frozen[i] >= 0;
        proved |= master->frozen[i] < 0 && master->level * problem->tasks[i].job->weight >=
                                               problem->tasks[i].ceiling * (1 - GAP);
    }
    for (uint32_t i = 0; i < master->stripes.count; i++) {
        const struct nf_tree *tree = master->stripes.at[i].tree;
        double *least = &generator->to_beat[tree->task->number];

        if (master->stripes.at[i].rate > 0)
            *least = fmin(*least, nf_uses_cost(&tree->uses, generator->duals));
    }
    if (frozen != generator->frozen) {
        generator->frozen = frozen;
        generator->ceiling = INFINITY;
        memcpy(generator->centre, generator->duals, problem->resources * sizeof(double));
    }
    return proved && problem->task_count == 1;
}

static bool supply(struct nf_master *master, void *context)
{
    static const double smoothings[] = {0.8, 0.5, 0};
    struct generator *generator = context;

    if (generator->problem->steps > generator->steps_max || look_at(generator, master))
        return false;
    bool crowded = master->stripes.count >
                   master->limited.count + SPARE_COLUMNS + 2 * generator->problem->task_count;
    if (crowded)
        nf_master_forget(master);
    generator->added = false;
    for (size_t i = 0; i < NF_LENGTH(smoothings) && !generator->added; i++) {
        if (master->level >= generator->ceiling * (1 - GAP))
            break;
        price_all(generator, master, smoothings[i]);
    }
    return generator->added || crowded;
}

nf_stripes nf_generate_columns(struct nf_problem *problem, struct nf_graph *const *graphs,
                               const nf_stripes *trees, uint64_t steps_max, nf_proofs *proofs)
{
    struct generator generator = {
        {0}, problem, graphs, proofs, problem->steps + steps_max, .frozen = NF_NONE};
    struct nf_master master;

    generator.duals = NF_NEW(&generator.arena, double, problem->resources);
    generator.prices = NF_NEW(&generator.arena, double, problem->resources);
    generator.centre = NF_NEW(&generator.arena, double, problem->resources);
    generator.to_beat = NF_NEW(&generator.arena, double, problem->task_count);
    nf_master_open(&master, problem, trees);
    nf_master_solve(&master, supply, &generator);
    nf_stripes solution = nf_master_solution(&master);
    nf_master_close(&master);
    nf_arena_free(&generator.arena);
    return solution;
}

double nf_proofs_bound(const struct nf_problem *problem, const nf_proofs *proofs,
                       const double *rates, uint32_t job)
{
    double bound = problem->tasks[job].ceiling;

    for (uint32_t i = 0; i < proofs->count; i++) {
        const double *proof = proofs->at[i];
        double left = 1 + 1e-12; /* The excess allows for rounding. */

        for (uint32_t other = 0; other < problem->task_count; other++)
            left -= other == job ? 0 : rates[other] * (1 - GAP) * proof[other];
        if (proof[job] > 0)
            bound = fmin(bound, left / proof[job]);
    }
    return bound;
}
