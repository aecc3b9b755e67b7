/* Gets a topology from whatever a user names: a generator, or a file in any of the formats. */
#ifndef NF_PLANNING_TOPO_LOAD_H
#define NF_PLANNING_TOPO_LOAD_H

#include "planning/topo/topology.h"

/* Where aggregators go: "all", "none", "leaf", "spine", a tier's number, or a list of nodes. */
struct nf_placement {
    const char *where; /* If this is NULL, no aggregator is placed. */
    uint64_t rate;     /* For the rate and the memory, 0 means unlimited. */
    uint64_t memory;
};

struct nf_topo_options {
    uint64_t default_rate; /* The rate of each cable that has none, or 0. */
    uint64_t seed;         /* The seed for a generator that gives none. */
    const char *routing;   /* NULL keeps the topology's own routing. */
    const char *name;      /* Which of a file's topologies to read, or NULL for its default. */
    const char *workers;   /* The hosts of one job that replaces the topology's jobs, or NULL. */
    struct nf_placement placement;
};

struct nf_topology *nf_topology_load(const char *source, const struct nf_topo_options *options,
                                     struct nf_error *error);

/* Whether the source is meant as a file, and not as a generator. */
bool nf_topo_names_file(const char *source);

bool nf_topo_place(struct nf_topology *topology, struct nf_placement placement,
                   struct nf_error *error);

/* Gives every cable without a rate this one. */
bool nf_topo_assume_rate(struct nf_topology *topology, uint64_t rate, struct nf_error *error);

#endif
