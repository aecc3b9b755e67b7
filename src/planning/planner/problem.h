/* What every algorithm works on: resources with capacities, and trees that use them. */
#ifndef NF_PLANNING_PLANNER_PROBLEM_H
#define NF_PLANNING_PLANNER_PROBLEM_H

#include "planning/topo/routes.h"

/* What one bit a second takes of a resource. */
struct nf_use {
    uint32_t resource;
    double amount;
};

typedef NF_LIST(struct nf_use) nf_uses;

enum nf_role {
    NF_WORKS = 1 << 0,
    NF_FOLDS = 1 << 1, /* it may have children */
};

/* A job, and the nodes that its trees may hold. */
struct nf_task {
    const struct nf_topo_job *job;
    uint32_t number;
    uint8_t *roles;    /* of each node */
    nf_numbers agents; /* the workers, then the others that have a role */
    double ceiling;    /* a proven bound on its rate */
};

struct nf_tree {
    const struct nf_task *task;
    uint32_t root;
    uint32_t *parents; /* of each node; NF_NONE for the root, and outside the tree */
    nf_numbers *paths; /* each node's arcs to its parent; NULL, or an empty one, leaves it to IP */
    /* From nf_tree_finish(). */
    nf_uses uses;  /* in the order of the resources */
    bool too_wide; /* a node has more children than the protocol allows */
};

struct nf_stripe {
    const struct nf_tree *tree;
    double rate; /* or, from an algorithm that only splits, the share */
};

typedef NF_LIST(struct nf_stripe) nf_stripes;

struct nf_problem {
    struct nf_arena arena;
    const struct nf_topology *topology;
    struct nf_routes *routes;
    /* The arcs, then what each node can receive, then its memory. All in bits a second, and 0 is
     * unlimited. */
    double *capacities;
    uint32_t resources;
    struct nf_task *tasks;
    uint32_t task_count;
    uint64_t seed;
    uint64_t steps; /* work so far. Limits count this and not time, so that plans repeat */
    nf_uses scratch;
    double *totals; /* for each resource; zero between calls */
};

struct nf_problem *nf_problem_create(const struct nf_topology *topology, uint64_t seed,
                                     struct nf_error *error);
void nf_problem_destroy(struct nf_problem *problem);

static inline uint32_t nf_intake_of(const struct nf_problem *problem, uint32_t node)
{
    return 2 * problem->topology->links.count + node;
}

static inline uint32_t nf_memory_of(const struct nf_problem *problem, uint32_t node)
{
    return nf_intake_of(problem, node) + problem->topology->nodes.count;
}

/* The most that a node can receive, by its links and its aggregator. */
double nf_node_ingress(const struct nf_problem *problem, uint32_t node);

/* How many children a node may have in the task's trees. */
uint32_t nf_task_room(const struct nf_task *task, uint32_t node);

/* What an edge uses, with the child's slots. It lasts until the next call. */
const nf_uses *nf_edge_uses(struct nf_problem *problem, const struct nf_task *task, uint32_t child,
                            uint32_t parent, const nf_numbers *path);

/* A root alone. The caller sets the parents and paths, and then finishes it. */
struct nf_tree *nf_tree_create(struct nf_problem *problem, const struct nf_task *task,
                               uint32_t root);
void nf_tree_set_path(struct nf_problem *problem, struct nf_tree *tree, uint32_t child,
                      const nf_numbers *path);
void nf_tree_finish(struct nf_problem *problem, struct nf_tree *tree);

static inline double nf_uses_cost(const nf_uses *uses, const double *prices)
{
    double cost = 0;

    for (uint32_t i = 0; i < uses->count; i++)
        cost += uses->at[i].amount * prices[uses->at[i].resource];
    return cost;
}

static inline void nf_uses_add(const nf_uses *uses, double rate, double *loads)
{
    for (uint32_t i = 0; i < uses->count; i++)
        loads[uses->at[i].resource] += uses->at[i].amount * rate;
}

/* The largest load over its capacity. */
double nf_fullness(const struct nf_problem *problem, const double *loads);

#endif
