/* Finds a cheap Steiner tree over a job's racks, which may pass through other racks. */
#ifndef NF_PLANNING_OPTICS_STEINER_H
#define NF_PLANNING_OPTICS_STEINER_H

#include "planning/optics/fabric.h"

/* The residual graph: the free capacity of each resource, and the load that the trees found so far
 * would put on it. */
struct nf_residual_graph {
    struct nf_fabric *fabric;
    const double *free;
    double *loads;
    double least; /* A resource with less free capacity than this is not used. */
    nf_numbers *neighbours;
};

struct nf_residual_graph nf_residual_graph_make(struct nf_fabric *fabric, const double *free,
                                                struct nf_arena *arena);

/* `tree` must have room for a branch at each rack. Returns false if the residual graph does not
 * connect the job's racks. */
bool nf_steiner_tree(struct nf_residual_graph *residual, const struct nf_footprint *footprint,
                     uint32_t root, struct nf_rack_tree *tree);

#endif
