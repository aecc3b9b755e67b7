/* Stubs for a build without COIN-OR Clp, in which no planner can be created. */
#include "planning/planner/planner.h"

#ifndef NF_CLP_LIBRARY
#pragma GCC diagnostic ignored "-Wunused-parameter"

const char *const nf_algorithms[] = {"best", NULL};

bool nf_planner_load(struct nf_error *error)
{
    return nf_fail(error, NETFOLD_ERR_SYSTEM,
                   "this netfold was built without Clp, so it cannot plan");
}

struct nf_planner *nf_planner_create(struct nf_topology *topology,
                                     struct nf_planner_options options, struct nf_error *error)
{
    nf_planner_load(error);
    return NULL;
}

void nf_planner_destroy(struct nf_planner *planner)
{
}

struct nf_audit *nf_planner_run(struct nf_planner *planner, const char *algorithm,
                                struct nf_error *error)
{
    __builtin_trap();
}

bool nf_planner_bound(struct nf_planner *planner, struct nf_audit *audit, struct nf_error *error)
{
    __builtin_trap();
}

struct nf_advice nf_planner_advise(struct nf_planner *planner, const struct nf_audit *audit)
{
    __builtin_trap();
}

#endif
