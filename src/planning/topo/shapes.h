/* The nodes and links that each generator makes. Hosts come first, and are called h1, h2, ... */
#ifndef NF_PLANNING_TOPO_SHAPES_H
#define NF_PLANNING_TOPO_SHAPES_H

#include "planning/topo/topology.h"

#define NF_SHAPE_KEYS_MAX 5

/* Each link draws its rate from this range. 0 leaves it unknown. */
struct nf_rates {
    uint64_t low;
    uint64_t high;
};

struct nf_builder {
    struct nf_topology *topology;
    struct nf_error *error;
    struct nf_rates rates;
    uint64_t random;
    uint32_t hosts;
};

struct nf_shape {
    const char *name;
    const char *keys[NF_SHAPE_KEYS_MAX];
    const char *aggregators; /* Where aggregators go by default, or NULL. */
    /* `texts` has the value of each key, or NULL. */
    bool (*build)(struct nf_builder *builder, const char *const *texts);
};

/* The list ends with a shape that has no name. */
extern const struct nf_shape nf_shapes[];

/* Reads a rate or a range, such as "10G" or "10M-30M". If `text` is NULL, the rates are
 * unchanged. */
bool nf_shape_read_rates(const char *what, const char *text, struct nf_rates *rates,
                         struct nf_error *error);

/* Adds spare hosts that aggregate, spread over the switches that have hosts. */
bool nf_shape_add_spares(struct nf_builder *builder, uint32_t count);

#endif
