/* The controller's topology: which node a host is, and how much other traffic each link has. */
#ifndef NF_CONTROLLER_MAP_H
#define NF_CONTROLLER_MAP_H

#include "planning/topo/topology.h"

#define NF_LOAD_SAMPLES 3

/* One direction of a link. Rates are in bits a second. */
struct nf_gauge {
    nf_time sampled_at; /* on the sender's clock; 0 if nobody measures it */
    uint64_t bytes;
    double traffic;                  /* all of it, as measured */
    double own;                      /* the jobs', from their throughput and their trees */
    double samples[NF_LOAD_SAMPLES]; /* of the difference */
    uint32_t sample_count;
    double other; /* what plans reckon with */
};

/* Zero has no topology. */
struct nf_map {
    struct nf_topology *topology;
    json_t *by_address;
    json_t *by_name;         /* its hash */
    struct nf_gauge *gauges; /* for each arc */
};

/* Takes the topology, even if it is not one that a controller can plan on. */
bool nf_map_open(struct nf_map *map, struct nf_topology *topology, struct nf_error *error);
void nf_map_close(struct nf_map *map);

/* The node of a host that has described itself by "address", "name" and "named"; or NF_NONE. */
uint32_t nf_map_find(const struct nf_map *map, const json_t *host);

/* Takes an interface's count of bytes. Returns whether other traffic has shifted. */
bool nf_map_sample(struct nf_map *map, uint32_t arc, uint64_t bytes, nf_time time);

/* What other traffic takes of a link: as measured, and at least what the topology says. */
uint64_t nf_map_load(const struct nf_map *map, uint32_t link);

#endif
