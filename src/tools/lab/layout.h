/* The namespaces, addresses and devices that stand for a topology. */
#ifndef NF_TOOLS_LAB_LAYOUT_H
#define NF_TOOLS_LAB_LAYOUT_H

#include "net/address.h"
#include "planning/topo/routes.h"

#define NF_LAB_NODES_MAX 400
#define NF_LAB_OPTICAL_MAX 32 /* The most optical nodes in a lab whose circuits change. */
#define NF_LAB_MANAGEMENT_RATE UINT64_C(10000000)
#define NF_LAB_INTERFACE "eth0"

/* One end of a veth pair. */
struct nf_lab_port {
    const char *device;
    uint64_t rate; /* The rate of outgoing traffic, or 0 if it is unshaped. */
    bool inner;    /* It joins the two namespaces of one node, and loses nothing. */
    bool optical;  /* It is up only while it has circuits. */
    uint32_t peer; /* The namespace at the other end. */
    uint32_t peer_port;
    nf_time delay; /* One way. Both ends of a pair have the same. */
};

/* A network namespace. Namespace i routes for node i, and also runs its programs. If the node has
 * an aggregator with a limited rate, its programs get a second namespace, behind a link of that
 * rate. */
struct nf_lab_namespace {
    const char *name;
    uint32_t node;
    bool is_home; /* It has the node's address, and runs its programs. */
    NF_LIST(struct nf_lab_port)
    ports; /* One for each of the node's arcs, then any optical ones, then the inner one. */
};

struct nf_lab {
    struct nf_arena arena;
    const struct nf_topology *topology;
    struct nf_routes *routes;
    NF_LIST(struct nf_lab_namespace) namespaces;
    uint32_t
        /* The namespace that joins the optical nodes where circuits do not, or NF_NONE. */
        management;
    bool xdp;          /* The aggregators fold in the kernel. */
    uint32_t *homes;   /* Each node's home namespace. */
    uint32_t *numbers; /* The last two bytes of each node's address. */
};

/* With `switched`, the topology has no circuits yet, and any may be set later. Free the lab's arena
 * even if this fails. */
bool nf_lab_lay_out(struct nf_lab *lab, const struct nf_topology *topology, bool switched,
                    struct nf_error *error);

/* Addresses are in 198.18.0.0/16, which is reserved for benchmarks, or in the private fd6e:66::/64.
 * Hosts count up from the bottom, and switches down from the top. */
struct nf_address nf_lab_address(const struct nf_lab *lab, uint32_t node);

/* Returns NULL if the two namespaces are not joined. */
struct nf_lab_port *nf_lab_port_to(const struct nf_lab_namespace *netns, uint32_t peer);

#endif
