/* What Slurm's topology.conf and topology.yaml both describe, and the network that it makes. */
#ifndef NF_PLANNING_TOPO_SLURM_H
#define NF_PLANNING_TOPO_SLURM_H

#include "planning/topo/topology.h"

enum nf_slurm_kind {
    NF_SLURM_SWITCH,
    NF_SLURM_BLOCK,
    NF_SLURM_RING
};

struct nf_slurm_unit {
    enum nf_slurm_kind kind;
    uint32_t line;
    const char *name;
    /* Each of these three may be NULL. The first two are host lists. */
    const char *hosts;
    const char *switches;
    const char *speed;
    uint32_t node; /* nf_slurm_build() sets this, for a switch or a block. */
};

typedef NF_LIST(struct nf_slurm_unit) nf_slurm_units;

/* Fills an empty topology. */
bool nf_slurm_build(struct nf_topology *topology, nf_slurm_units *units, struct nf_error *error);

#endif
