/* What every algorithm works on: resources with capacities, and trees that use them. */
#ifndef NF_PLANNING_PLANNER_PROBLEM_H
#define NF_PLANNING_PLANNER_PROBLEM_H

#include "planning/topo/routes.h"

/* The load on one resource for each bit a second of rate. */
struct nf_use {
    uint32_t resource;
    double amount;
};

typedef NF_LIST(struct nf_use) nf_uses;

enum nf_role {
    NF_WORKS = 1 << 0,
    NF_FOLDS = 1 << 1, /* The node may have children. */
};

/* A job, and the nodes that its trees may hold. */
struct nf_task {
    const struct nf_topo_job *job;
    uint32_t number;
    uint8_t *roles;          /* Each node's roles. */
    nf_numbers participants; /* The workers, and then the other nodes that have a role. */
    double ceiling;          /* A proven upper bound on the job's rate. */
    /* From nf_least_round_trips(), or NULL if no aggregator's memory makes them matter. */
    const nf_time *least_round_trips;
};

struct nf_tree {
    const struct nf_task *task;
    uint32_t root;
    /* Each node's parent. It is NF_NONE for the root, and for nodes outside the tree. */
    uint32_t *parents;
    /* Each node's arcs to its parent. If this is NULL or a path is empty, IP's route is used. */
    nf_numbers *paths;
    /* nf_tree_finish() sets these three. */
    nf_uses uses;  /* These are sorted by resource. */
    bool too_wide; /* Some node has more children than the protocol allows. */
    nf_time round_trip;
};

struct nf_stripe {
    const struct nf_tree *tree;
    double rate; /* An algorithm that only splits the traffic puts the share here. */
};

typedef NF_LIST(struct nf_stripe) nf_stripes;

struct nf_problem {
    struct nf_arena arena;
    const struct nf_topology *topology;
    struct nf_routes *routes;
    /* The capacities of the arcs, then each node's ingress, then each node's memory. All are in
     * bits a second, and 0 means unlimited. Memory counts as the rate that it allows a tree without
     * delays. */
    double *capacities;
    uint32_t resources;
    struct nf_task *tasks;
    uint32_t task_count;
    bool has_delays;
    nf_time **distances; /* The least delay from each node to all, computed on first use. */
    uint64_t seed;
    /* The work done so far. Limits count steps instead of time, so that plans are repeatable. */
    uint64_t steps;
    nf_uses scratch;
    double *totals; /* Scratch space for each resource. It is zero between calls. */
};

struct nf_problem *nf_problem_create(const struct nf_topology *topology, uint64_t seed,
                                     struct nf_error *error);
void nf_problem_destroy(struct nf_problem *problem);

static inline uint32_t nf_ingress_of(const struct nf_problem *problem, uint32_t node)
{
    return 2 * problem->topology->links.count + node;
}

static inline uint32_t nf_memory_of(const struct nf_problem *problem, uint32_t node)
{
    return nf_ingress_of(problem, node) + problem->topology->nodes.count;
}

/* The most that a node can receive, by its links and its aggregator. */
double nf_node_ingress(const struct nf_problem *problem, uint32_t node);

/* How many children a node may have in the task's trees. */
uint32_t nf_task_children_max(const struct nf_task *task, uint32_t node);

/* The least that a tree of the task uses of an aggregator's memory. */
double nf_least_memory_use(const struct nf_problem *problem, const struct nf_task *task,
                           uint32_t node);

/* Returns the resources that an edge uses, including the child's slots. Those depend on the whole
 * tree's round trip, so the least is taken, which keeps bounds valid. The result is valid until the
 * next call. */
const nf_uses *nf_edge_uses(struct nf_problem *problem, const struct nf_task *task, uint32_t child,
                            uint32_t parent, const nf_numbers *path);

/* Creates a tree of only a root. The caller sets the parents and paths, and then calls
 * nf_tree_finish(). */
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

/* Returns the highest utilisation of any resource. */
double nf_fullness(const struct nf_problem *problem, const double *loads);

#endif
