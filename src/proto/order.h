/* The order in which a job folds, and the trees that follow it.
 *
 * Without a planner's trees, a job has one logical tree, which depends only on its ranks and their
 * machines. A machine's ranks are folded first, and then the machines, both as in
 * reduce/pairwise.h. Every node has an aligned group of children, whose size is a power of two, so
 * the nodes together form that same pairwise tree. Lanes differ only in who runs each node, and so
 * give the same bits.
 */
#ifndef NF_PROTO_ORDER_H
#define NF_PROTO_ORDER_H

#include "proto/plan.h"

struct nf_order {
    uint32_t machines;
    uint32_t fullest; /* The most ranks on one machine. */
    /* For each machine, how many remote children it has in the trees so far. */
    uint32_t *loads;

    uint32_t rank_count;
    uint32_t *machine_of; /* Each rank's machine. */
    uint32_t *ranks;      /* The ranks, sorted by machine. */
    uint32_t *ends;       /* Where each machine's ranks end in `ranks`. */
    /* These two are used only while a tree is being built. */
    uint32_t *heads;   /* The rank that has the total of each subtree, from left to right. */
    uint32_t *heights; /* How many nodes each rank runs. */
};

struct nf_tree_shape {
    uint32_t aggregator; /* The participant that runs the root, or NF_ABSENT. */
    uint32_t machine;    /* The machine that runs the root if no aggregator does. */
    /* Machines are joined two at a time, so that no link carries more than log2(machines) copies.
     * That keeps the order, but 16-bit floats are rounded on more edges. */
    bool binary;
};

/* With `in_runs`, each run of consecutive ranks on a machine counts as a machine of its own.
 * Returns false without memory. */
bool nf_order_init(struct nf_order *order, const struct nf_plan *plan, bool in_runs);
void nf_order_free(struct nf_order *order);

/* Returns how many machines are folded into one child of the root. It is a power of two. */
uint32_t nf_order_group_size(const struct nf_order *order);

/* Sets the parents and levels of an empty lane. Its `turn` picks the ranks that fold on each
 * machine. */
void nf_order_build_tree(struct nf_order *order, struct nf_plan_lane *lane,
                         struct nf_tree_shape shape);

#endif
