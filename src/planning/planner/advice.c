#include "planning/planner/advice.h"

#include "planning/planner/algorithms.h"

#include <stdlib.h>

#define STEPS_MAX 250000000U /* The work for all tries. One try is always made. */
#define TRIES_MAX 24
#define NOTICEABLE 1.005

struct place {
    uint32_t node;
    double score;
};

static double total_rate(const nf_stripes *stripes)
{
    double total = 0;

    for (uint32_t i = 0; i < stripes->count; i++)
        total += stripes->at[i].rate;
    return total;
}

/* Scores a node by the traffic that reaches it, weighted by how full its links and its aggregator
 * are. */
static double score_of(const struct nf_audit *audit, uint32_t node)
{
    const struct nf_topology *topology = audit->topology;
    const nf_numbers *arcs = &topology->nodes.at[node].arcs;
    const struct nf_limit *own = &audit->limits[2 * topology->links.count + node];
    double score = 0;

    for (uint32_t i = 0; i < arcs->count; i++) {
        for (uint32_t way = 0; way < 2; way++) {
            const struct nf_limit *arc = &audit->limits[arcs->at[i] ^ way];

            score += arc->load * arc->load / arc->capacity;
        }
    }
    return score + (own->capacity > 0 ? 2 * own->load * own->load / own->capacity : 0);
}

static int by_falling_score(const void *first, const void *second)
{
    const struct place *a = first;
    const struct place *b = second;

    if (a->score != b->score)
        return a->score < b->score ? 1 : -1;
    return a->node < b->node ? -1 : 1;
}

/* No aggregator can raise a job's rate above the rate of its slowest worker's links. */
static bool could_gain(const struct nf_audit *audit)
{
    const struct nf_topology *topology = audit->topology;

    for (uint32_t i = 0; i < topology->jobs.count; i++) {
        const nf_numbers *workers = &topology->jobs.at[i].workers;
        bool could = true;

        for (uint32_t j = 0; could && j < workers->count; j++) {
            const nf_numbers *arcs = &topology->nodes.at[workers->at[j]].arcs;
            double rate = 0;

            for (uint32_t k = 0; k < arcs->count; k++)
                rate += audit->limits[arcs->at[k]].capacity;
            could = audit->jobs[i].rate * NOTICEABLE < rate;
        }
        if (could)
            return true;
    }
    return false;
}

static double rate_with(struct nf_topology *topology, uint32_t place,
                        const struct nf_planner_options *options, uint64_t *steps)
{
    struct nf_topo_node *node = &topology->nodes.at[place];
    struct nf_topo_node before = *node;
    struct nf_error ignored;
    nf_proofs proofs = {0};

    node->aggregates = true;
    node->agg_rate *= 2;
    node->agg_memory *= 2;
    struct nf_problem *problem = nf_problem_create(topology, options->seed, &ignored);
    nf_stripes best =
        problem ? nf_plan_best(problem, (uint32_t)options->trees, true, &proofs) : (nf_stripes){0};
    double rate = total_rate(&best);
    *steps += problem ? problem->steps : 0;
    nf_problem_destroy(problem);
    *node = before;
    return rate;
}

struct nf_advice nf_advise(struct nf_topology *topology, const struct nf_audit *audit,
                           const nf_stripes *best, const struct nf_planner_options *options)
{
    struct nf_arena arena = {0};
    struct place *places = NF_NEW(&arena, struct place, topology->nodes.count);
    struct nf_advice advice = {NF_NONE, NOTICEABLE};
    bool hopeful = could_gain(audit);

    for (uint32_t i = 0; hopeful && i < topology->nodes.count; i++) {
        const struct nf_topo_node *node = &topology->nodes.at[i];

        if (node->aggregates ? node->agg_rate > 0 || node->agg_memory > 0 : node->is_switch)
            places[advice.places++] = (struct place){i, score_of(audit, i)};
    }
    qsort(places, advice.places, sizeof *places, by_falling_score);
    for (uint64_t steps = 0; steps < STEPS_MAX && advice.tried < nf_min(TRIES_MAX, advice.places);
         advice.tried++) {
        double gain =
            rate_with(topology, places[advice.tried].node, options, &steps) / total_rate(best);

        if (gain > advice.gain * (advice.node == NF_NONE ? 1 : NOTICEABLE)) {
            advice.node = places[advice.tried].node;
            advice.gain = gain;
        }
    }
    nf_arena_free(&arena);
    return advice;
}
