/* The controller's topology: which node a host is, and how much other traffic each link has. */
#ifndef NF_CONTROLLER_MAP_H
#define NF_CONTROLLER_MAP_H

#include "planning/topo/topology.h"
#include "session/messages.h"

#define NF_LOAD_SAMPLES 3

/* One direction of a link. Rates are in bits a second. */
struct nf_gauge {
    nf_time sampled_at; /* On the reporter's clock, or 0 if nobody measures it. */
    uint64_t bytes;
    double traffic;                  /* All that was measured. */
    double own;                      /* The jobs' part, from their throughput and their trees. */
    double samples[NF_LOAD_SAMPLES]; /* Of the difference between those two. */
    uint32_t sample_count;
    double other; /* The other traffic that plans allow for. */
};

/* A zeroed map has no topology. */
struct nf_map {
    struct nf_topology *topology;
    NF_LIST(struct nf_map_entry) index; /* The nodes' addresses and names, sorted. */
    struct nf_gauge *gauges;            /* One for each arc. */
};

/* Takes the topology, even if it is not one that a controller can plan on. */
bool nf_map_open(struct nf_map *map, struct nf_topology *topology, struct nf_error *error);
void nf_map_close(struct nf_map *map);

/* Returns the node at a location, or NF_NONE. */
uint32_t nf_map_find(const struct nf_map *map, const struct nf_location *location);

/* Takes an interface's count of bytes. Returns whether other traffic has shifted. */
bool nf_map_sample(struct nf_map *map, uint32_t arc, uint64_t bytes, nf_time time);

/* What other traffic takes of a link: as measured, and at least what the topology says. */
uint64_t nf_map_load(const struct nf_map *map, uint32_t link);

#endif
