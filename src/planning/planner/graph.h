/* The edges that a task's trees are grown from. Here an agent is a place in the task's list.
 *
 * A small task has every edge. A large one has a sample at each distance from each agent. */
#ifndef NF_PLANNING_PLANNER_GRAPH_H
#define NF_PLANNING_PLANNER_GRAPH_H

#include "planning/planner/problem.h"

struct nf_edge {
    uint32_t parent;
    uint32_t first_use;
    uint32_t use_count;
};

struct nf_graph {
    struct nf_problem *problem;
    const struct nf_task *task;
    uint32_t agents;
    uint32_t workers;
    bool complete;
    uint32_t *agent_of; /* for each node that is one */
    /* How many children each may have. An allreduce without servers has no particular root, so its
     * trees are grown from a worker: if that may not fold, it is agent 0, and takes one. */
    uint32_t *rooms;
    uint32_t *first; /* each child's first edge, and the end of the last one's */
    NF_LIST(struct nf_edge) edges;
    nf_uses uses;
    uint32_t *ways; /* under free routing: for each parent, the arc by which each node leaves */
    nf_numbers path;
};

struct nf_graph *nf_graph_create(struct nf_problem *problem, const struct nf_task *task);

/* Under free routing, gives each edge of a complete graph its cheapest route. */
void nf_graph_reroute(struct nf_graph *graph, const double *prices);

/* The edge's number. One that the sample lacks is added, outside any child's list. */
uint32_t nf_graph_edge(struct nf_graph *graph, uint32_t child, uint32_t parent);

static inline nf_uses nf_graph_uses(const struct nf_graph *graph, uint32_t edge)
{
    const struct nf_edge *own = &graph->edges.at[edge];

    return (nf_uses){graph->uses.at + own->first_use, own->use_count};
}

static inline double nf_graph_cost(const struct nf_graph *graph, uint32_t edge,
                                   const double *prices)
{
    nf_uses uses = nf_graph_uses(graph, edge);

    graph->problem->steps += 8 + 2 * (uint64_t)uses.count;
    return nf_uses_cost(&uses, prices);
}

/* Where growing may start: each server, or else a worker that `lot` picks. */
uint32_t nf_graph_root_count(const struct nf_graph *graph);
uint32_t nf_graph_root(const struct nf_graph *graph, uint32_t index, uint64_t lot);

/* Turns the edges between an agent and the root around. */
void nf_graph_reroot(uint32_t *parents, uint32_t agent);

/* Makes a tree of each agent's parent, which it may change. Without servers, the root moves to the
 * tree's middle. */
struct nf_tree *nf_graph_tree(struct nf_graph *graph, uint32_t root, uint32_t *parents);

#endif
