#include "planning/planner/planner.h"

#include "planning/planner/advice.h"
#include "planning/planner/algorithms.h"
#include "planning/planner/external.h"
#include "planning/planner/lp.h"
#include "planning/planner/thin.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

const char *const nf_algorithms[] = {"best", "inart", "atp", "lbmm", "ring", NULL};
static nf_splitter *const splitters[] = {NULL, nf_split_inart, nf_split_atp, nf_split_lbmm,
                                         nf_split_ring};

struct nf_planner {
    struct nf_topology *topology;
    struct nf_planner_options options;
    struct nf_problem *problem;
    nf_stripes best; /* This is empty until it is needed. */
    nf_proofs proofs;
};

bool nf_planner_load(struct nf_error *error)
{
    return nf_lp_load(error);
}

struct nf_planner *nf_planner_create(struct nf_topology *topology,
                                     struct nf_planner_options options, struct nf_error *error)
{
    struct nf_problem *problem =
        nf_lp_load(error) ? nf_problem_create(topology, options.seed, error) : NULL;

    if (!problem)
        return NULL;
    struct nf_planner *planner = NF_NEW(&problem->arena, struct nf_planner, 1);
    *planner = (struct nf_planner){topology, options, problem};
    return planner;
}

void nf_planner_destroy(struct nf_planner *planner)
{
    nf_problem_destroy(planner ? planner->problem : NULL);
}

static const nf_stripes *best_of(struct nf_planner *planner)
{
    if (planner->best.count == 0)
        planner->best = nf_plan_best(planner->problem, (uint32_t)planner->options.trees, false,
                                     &planner->proofs);
    return &planner->best;
}

/* ---- As JSON ---- */

static json_t *describe_route(const struct nf_topology *topology, const nf_numbers *path,
                              json_t *const *names)
{
    json_t *route = json_array();

    for (uint32_t i = 1; i < path->count; i++)
        json_array_append(route, names[nf_arc_from(topology, path->at[i])]);
    return route;
}

static json_t *describe_tree(const struct nf_topology *topology, const struct nf_tree *tree,
                             double share, json_t *const *names)
{
    json_t *parents = json_object();
    json_t *routes = tree->paths ? json_object() : NULL;

    for (uint32_t node = 0; node < topology->nodes.count; node++) {
        const char *name = nf_topo_name(topology, node);

        if (tree->parents[node] == NF_NONE)
            continue;
        json_object_set_nocheck(parents, name, names[tree->parents[node]]);
        if (tree->paths && tree->paths[node].count > 0)
            json_object_set_new(routes, name, describe_route(topology, &tree->paths[node], names));
    }
    return json_pack("{sf sO so so*}", "share", share, "root", names[tree->root], "parents",
                     parents, "routes", routes);
}

static int by_falling_rate(const void *first, const void *second)
{
    const struct nf_stripe *a = first;
    const struct nf_stripe *b = second;

    if (fabs(a->rate - b->rate) > 1e-9 * a->rate)
        return a->rate < b->rate ? 1 : -1;
    return (a->tree->root > b->tree->root) - (a->tree->root < b->tree->root);
}

/* The keys that the checker fills in are written as null, so that they come before the long lists
 * in the file. */
static json_t *describe(const struct nf_problem *problem, const char *algorithm,
                        const nf_stripes *stripes, bool rated)
{
    const struct nf_topology *topology = problem->topology;
    struct nf_arena arena = {0};
    const double *rates = nf_job_rates(problem, stripes, &arena);
    json_t **names = NF_NEW(&arena, json_t *, topology->nodes.count);
    json_t *jobs = json_array();

    for (uint32_t node = 0; node < topology->nodes.count; node++)
        names[node] = json_string(nf_topo_name(topology, node));
    for (uint32_t i = 0; i < problem->task_count; i++)
        json_array_append_new(jobs, json_pack("{ss so sn s[]}", "name", problem->tasks[i].job->name,
                                              "rate_bps", rated ? json_real(rates[i]) : json_null(),
                                              "bound_bps", "trees"));
    qsort(stripes->at, stripes->count, sizeof *stripes->at, by_falling_rate);
    for (uint32_t i = 0; i < stripes->count; i++) {
        uint32_t job = stripes->at[i].tree->task->number;

        json_array_append_new(
            json_object_get(json_array_get(jobs, job), "trees"),
            describe_tree(topology, stripes->at[i].tree, stripes->at[i].rate / rates[job], names));
    }
    for (uint32_t node = 0; node < topology->nodes.count; node++)
        json_decref(names[node]);
    nf_arena_free(&arena);
    return json_pack("{si ss so}", "version", NF_PLAN_VERSION, "algorithm", algorithm, "jobs",
                     jobs);
}

static json_t *solve(struct nf_planner *planner, const char *algorithm, struct nf_error *error)
{
    nf_stripes stripes = {0};
    size_t i = 0;

    if (strncmp(algorithm, NF_EXTERNAL_PREFIX, strlen(NF_EXTERNAL_PREFIX)) == 0)
        return nf_external_plan(planner->topology, algorithm + strlen(NF_EXTERNAL_PREFIX),
                                &planner->options, error);
    while (nf_algorithms[i] && strcasecmp(algorithm, nf_algorithms[i]) != 0)
        i++;
    if (!nf_algorithms[i]) {
        nf_error_set(error, NETFOLD_ERR_INVALID, "there is no such algorithm");
        return NULL;
    }
    if (!splitters[i])
        return describe(planner->problem, nf_algorithms[i], best_of(planner), true);
    return nf_split_all(planner->problem, splitters[i], &stripes, error)
               ? describe(planner->problem, nf_algorithms[i], &stripes, false)
               : NULL;
}

struct nf_audit *nf_planner_run(struct nf_planner *planner, const char *algorithm,
                                struct nf_error *error)
{
    json_t *plan = solve(planner, algorithm, error);
    struct nf_audit *audit = plan ? nf_check(planner->topology, plan, error) : NULL;

    if (plan && !audit)
        nf_error_set(error, error->status, "the plan from %s fails the check: %s", algorithm,
                     error->message);
    return audit;
}

bool nf_planner_bound(struct nf_planner *planner, struct nf_audit *audit, struct nf_error *error)
{
    uint32_t count = planner->problem->task_count;
    double *rates = NF_NEW(&audit->arena, double, count);

    best_of(planner);
    for (uint32_t i = 0; i < count; i++)
        rates[i] = audit->jobs[i].rate;
    for (uint32_t i = 0; i < count; i++) {
        if (!nf_audit_set_bound(
                audit, i, nf_proofs_bound(planner->problem, &planner->proofs, rates, i), error))
            return false;
    }
    return true;
}

struct nf_advice nf_planner_advise(struct nf_planner *planner, const struct nf_audit *audit)
{
    return nf_advise(planner->topology, audit, best_of(planner), &planner->options);
}
