/* The edges from which a task's trees are grown. Its vertices are indices into the task's
 * participants. A small task has every edge. A large one has a sample at each distance from each
 * participant. */
#ifndef NF_PLANNING_PLANNER_GRAPH_H
#define NF_PLANNING_PLANNER_GRAPH_H

#include "planning/planner/problem.h"

#define NF_COMPLETE_MAX 256 /* The most participants in a complete graph. */

struct nf_edge {
    uint32_t parent;
    uint32_t first_use;
    uint32_t use_count;
    nf_time round_trip;
};

struct nf_graph {
    struct nf_problem *problem;
    const struct nf_task *task;
    uint32_t participants;
    uint32_t workers;
    bool complete;
    uint32_t *participant_of; /* Each participating node's index. */
    /* How many children each participant may have. An allreduce without servers has no fixed root,
     * so its trees are grown from a worker. If workers may not fold, that is participant 0, and it
     * takes one child. */
    uint32_t *children_max;
    /* The index of each child's first edge, and finally the end of the last child's edges. */
    uint32_t *first;
    NF_LIST(struct nf_edge) edges;
    nf_uses uses;
    /* Under free routing, for each parent, the arc by which each node sends towards it. */
    uint32_t *ways;
    nf_numbers path;
};

struct nf_graph *nf_graph_create(struct nf_problem *problem, const struct nf_task *task);

/* Under free routing, gives each edge of a complete graph its cheapest route. */
void nf_graph_reroute(struct nf_graph *graph, const double *prices);

/* Returns the edge's number. An edge that the sample lacks is added, but not to its child's
 * list. */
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

/* The possible roots are the job's servers. Without servers there is one, a worker that the random
 * number `lot` picks. */
uint32_t nf_graph_root_count(const struct nf_graph *graph);
uint32_t nf_graph_root(const struct nf_graph *graph, uint32_t index, uint64_t lot);

/* Makes a participant the root, by reversing the edges between it and the old root. */
void nf_graph_reroot(uint32_t *parents, uint32_t participant);

/* Makes a tree from each participant's parent, and may change `parents`. Without servers, the root
 * moves to the middle of the tree. */
struct nf_tree *nf_graph_tree(struct nf_graph *graph, uint32_t root, uint32_t *parents);

#endif
