/* Gives a set of trees the rates that are max-min fair among the jobs, by their weights.
 *
 * It raises a common level until some jobs can go no higher, freezes those, and goes on with the
 * rest. A resource gets a row only once it has been overloaded, so large networks make small LPs.
 */
#ifndef NF_PLANNING_PLANNER_MASTER_H
#define NF_PLANNING_PLANNER_MASTER_H

#include "planning/planner/lp.h"
#include "planning/planner/problem.h"

struct nf_master {
    struct nf_arena arena;
    struct nf_problem *problem;
    struct nf_lp *lp;
    nf_stripes stripes;
    uint32_t *rows;     /* Each resource's row, or 0 if it has none. */
    nf_numbers limited; /* The resources that have a row. */
    double *loads;
    double unit;    /* The unit of the level in the LP. */
    double level;   /* The rate of a job of weight 1 that is not frozen. */
    double *frozen; /* Each frozen job's rate. It is negative for the others. */
};

/* Called after each solution of the LP. It returns true if it has added trees. */
typedef bool nf_tree_generator(struct nf_master *master, void *context);

/* `trees` must include a tree for every job. */
void nf_master_open(struct nf_master *master, struct nf_problem *problem, const nf_stripes *trees);
void nf_master_close(struct nf_master *master);

void nf_master_add(struct nf_master *master, const struct nf_tree *tree);
void nf_master_allow(struct nf_master *master, uint32_t stripe, bool allowed);

/* Drops the older half of the trees without a rate. */
void nf_master_forget(struct nf_master *master);

/* Sets the rates, which overload nothing. The supplier may be NULL. */
void nf_master_solve(struct nf_master *master, nf_tree_generator *generator, void *context);

/* Sets each resource's dual price, scaled so that the whole network costs 1. */
void nf_master_prices(const struct nf_master *master, double *prices);

/* The trees that have a rate, in the problem's arena. */
nf_stripes nf_master_solution(const struct nf_master *master);

#endif
