/* The namespaces, addresses and devices that stand for a topology. */
#ifndef NF_TOOLS_LAB_LAYOUT_H
#define NF_TOOLS_LAB_LAYOUT_H

#include "net/address.h"
#include "planning/topo/routes.h"

#define NF_LAB_NODES_MAX 400
#define NF_LAB_OPTICAL_MAX 32 /* nodes, where circuits change */
#define NF_LAB_MANAGEMENT_RATE UINT64_C(10000000)
#define NF_LAB_INTERFACE "eth0"

/* One end of a veth pair. */
struct nf_lab_port {
    const char *device;
    uint64_t rate; /* of what leaves by it; 0 is unshaped */
    bool inner;    /* it joins the two places of one node, and loses nothing */
    bool optical;  /* it is up only while it has circuits */
    uint32_t peer; /* place */
    uint32_t peer_port;
};

/* A namespace. Place i routes for node i, and runs its programs too, unless it has an aggregator
 * with a limited rate: they then get a place of their own, behind a link of that rate. */
struct nf_lab_place {
    const char *name;
    uint32_t node;
    bool is_home; /* it has the node's address */
    NF_LIST(struct nf_lab_port)
    ports; /* one for each of the node's arcs, then any optical ones, then the inner one */
};

struct nf_lab {
    struct nf_arena arena;
    const struct nf_topology *topology;
    struct nf_routes *routes;
    NF_LIST(struct nf_lab_place) places;
    uint32_t
        management;  /* the place that joins the optical nodes where circuits do not; or NF_NONE */
    bool xdp;        /* its aggregators fold in the kernel */
    uint32_t *homes; /* each node's place */
    uint32_t *numbers; /* the last two bytes of each node's address */
};

/* With `switched`, the topology has no circuits yet, and any may come. Free its arena even if this
 * fails. */
bool nf_lab_lay_out(struct nf_lab *lab, const struct nf_topology *topology, bool switched,
                    struct nf_error *error);

/* In 198.18.0.0/16, which is set aside for benchmarks, or in the private fd6e:66::/64. Hosts count
 * up from the bottom, and switches down from the top. */
struct nf_address nf_lab_address(const struct nf_lab *lab, uint32_t node);

/* NULL if the two places are not joined. */
struct nf_lab_port *nf_lab_port_to(const struct nf_lab_place *place, uint32_t peer);

#endif
