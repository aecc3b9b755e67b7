/* The namespaces, addresses and devices that stand for a topology. */
#ifndef NF_LAB_LAYOUT_H
#define NF_LAB_LAYOUT_H

#include "net/address.h"
#include "topo/routes.h"

#define NF_LAB_NODES_MAX 400
#define NF_LAB_INTERFACE "eth0"

/* One end of a veth pair. */
struct nf_lab_port {
    const char *device;
    uint64_t rate; /* of what leaves by it; 0 is unshaped */
    bool inner;    /* it joins the two places of one node, and loses nothing */
    uint32_t peer; /* place */
    uint32_t peer_port;
};

/* A namespace. Place i routes for node i, and runs its programs too, unless it has an aggregator
 * with a limited rate: they then get a place of their own, behind a link of that rate. */
struct nf_lab_place {
    const char *name;
    uint32_t node;
    bool is_home;                      /* it has the node's address */
    NF_LIST(struct nf_lab_port) ports; /* one for each of the node's arcs, then the inner one */
};

struct nf_lab {
    struct nf_arena arena;
    const struct nf_topology *topology;
    struct nf_routes *routes;
    NF_LIST(struct nf_lab_place) places;
    uint32_t *homes;   /* each node's place */
    uint32_t *numbers; /* the last two bytes of each node's address */
};

/* Free its arena even if this fails. */
bool nf_lab_lay_out(struct nf_lab *lab, const struct nf_topology *topology, struct nf_error *error);

/* In 198.18.0.0/16, which is set aside for benchmarks, or in the private fd6e:66::/64. Hosts count
 * up from the bottom, and switches down from the top. */
struct nf_address nf_lab_address(const struct nf_lab *lab, uint32_t node);

/* The port of an arc, at the place of the node that it leaves. */
uint32_t nf_lab_port_of(const struct nf_lab *lab, uint32_t arc);

#endif
