/* The order in which netfold folds a communicator's floats: each host's ranks in a pairwise tree,
 * and then the hosts in another. The adapter follows it over MPI's point-to-point messages, so that
 * a result has the same bits whichever of the two carries it.
 *
 * A rank's position is its place in that order: by host, and then by rank. */
#ifndef NF_MPI_FOLD_TREE_H
#define NF_MPI_FOLD_TREE_H

#include "real.h"

#define NF_FOLD_RADIX_MAX 9  /* The most children of a node. */
#define NF_FOLD_STEPS_MAX 32 /* The most nodes between a rank and the root. */

/* Where to send a rank's messages, on nf_world.all. */
struct nf_peer {
    int rank;
    int tag; /* Separates this communicator's messages from those of others. */
};

/* A node of the tree above this rank, for a large vector. The ranks below a node own equal parts of
 * its total: the first in a list of owners has the first part, and so on. */
struct nf_fold_step {
    int children;
    /* Where each child's list starts in `before`, and where the last one ends. */
    int starts[NF_FOLD_RADIX_MAX + 1];
    int own_child;
    int *before;    /* The positions of the owners of each child's total. */
    int *after;     /* The positions of the owners of the node's total. */
    int own_before; /* These two are this rank's indices in its child's list and in the node's. */
    int own_after;
};

struct nf_fold_tree {
    int size;
    int position;          /* This rank's position. */
    int *positions;        /* Each rank's position. */
    struct nf_peer *peers; /* The peer at each position. */
    int hosts;
    int host;                /* This rank's host. */
    int *host_starts;        /* The first position of each host, and the end of the last. */
    struct nf_peer *leaders; /* The first rank of each host. */
    int step_count;
    struct nf_fold_step steps[NF_FOLD_STEPS_MAX];
};

/* Returns NULL if memory runs out. With `own_tags` it is collective, and keeps this communicator's
 * messages apart from those that other threads send on other communicators. */
struct nf_fold_tree *nf_fold_tree_create(MPI_Comm comm, bool own_tags);
void nf_fold_tree_destroy(struct nf_fold_tree *tree);

#endif
