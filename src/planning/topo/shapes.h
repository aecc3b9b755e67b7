/* The nodes and links that each generator makes. Hosts come first, and are called h1, h2, ... */
#ifndef NF_PLANNING_TOPO_SHAPES_H
#define NF_PLANNING_TOPO_SHAPES_H

#include "planning/topo/topology.h"

#define NF_SHAPE_KEYS_MAX 5

/* Each link draws its rate, or its delay, from such a range. A rate of 0 is unknown. */
struct nf_range {
    uint64_t low;
    uint64_t high;
};

struct nf_builder {
    struct nf_topology *topology;
    struct nf_error *error;
    struct nf_range rates;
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

typedef bool nf_quantity_parser(const char *what, const char *text, uint64_t *value,
                                struct nf_error *error);

/* Reads one value or a range, such as "10G" or "1ms-30ms". If `text` is NULL, the range is
 * unchanged. */
bool nf_shape_read_range(nf_quantity_parser *parse, const char *what, const char *text,
                         struct nf_range *range, struct nf_error *error);

uint64_t nf_shape_draw(struct nf_builder *builder, struct nf_range range);

/* Adds spare hosts that aggregate, spread over the switches that have hosts. */
bool nf_shape_add_spares(struct nf_builder *builder, uint32_t count);

#endif
