/* A cheap tree over a job's racks, which may pass through others. */
#ifndef NF_PLANNING_OPTICS_STEINER_H
#define NF_PLANNING_OPTICS_STEINER_H

#include "planning/optics/fabric.h"

/* What is left of each resource, and what the trees so far would put on it. */
struct nf_market {
    struct nf_fabric *fabric;
    const double *free;
    double *loads;
    double least; /* of a resource that is worth using */
    nf_numbers *neighbours;
};

struct nf_market nf_market_open(struct nf_fabric *fabric, const double *free,
                                struct nf_arena *arena);

/* `tree` has room for a branch at each rack. False if what is left does not join the job's racks.
 */
bool nf_steiner_tree(struct nf_market *market, const struct nf_footprint *footprint, uint32_t root,
                     struct nf_rack_tree *tree);

#endif
