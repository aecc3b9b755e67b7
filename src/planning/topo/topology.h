/* A network and its jobs. docs/topologies.md describes what the fields mean. */
#ifndef NF_PLANNING_TOPO_TOPOLOGY_H
#define NF_PLANNING_TOPO_TOPOLOGY_H

#include "planning/topo/conditions.h"
#include "util/arena.h"

#include <jansson.h>

#define NF_NONE UINT32_MAX
#define NF_TOPO_VERSION 1
#define NF_TOPO_NODES_MAX 100000
#define NF_TOPO_LINKS_MAX 400000
#define NF_TOPO_JOBS_MAX 1024
#define NF_TOPO_NAME_MAX 255

enum nf_routing {
    NF_ROUTING_STATIC, /* one shortest route for each destination */
    NF_ROUTING_ECMP,   /* each hop spreads traffic evenly over the shortest routes */
    NF_ROUTING_FREE,   /* a plan may choose each edge's route */
    NF_ROUTING_COUNT
};

/* In all of these, a rate is in bits a second, and `line` is 0 where there is no file. */
struct nf_topo_node {
    const char *name;
    const char *address; /* or NULL */
    uint32_t line;
    bool is_switch;
    bool aggregates;
    uint64_t agg_rate;   /* 0 is unlimited */
    uint64_t agg_memory; /* bytes; 0 is unlimited */
    uint32_t optical_ports;
    uint32_t optical_first; /* its first port at the circuit switch; 0 follows the node before */
    uint64_t optical_rate;
    uint32_t tier;   /* 0 in a host; in a switch, the hops to the nearest host without agg */
    nf_numbers arcs; /* those that leave it, in the order of the links */
};

/* All the cables between two nodes. Its two directions are the arcs 2i and 2i + 1. */
struct nf_topo_link {
    uint32_t ends[2];
    uint64_t rate; /* of all the cables together; 0 is unknown */
    uint64_t load;
    uint32_t cables;
    uint32_t line;
    uint32_t circuits; /* those of the cables that go through the circuit switch */
};

/* One duplex circuit between two nodes. */
struct nf_circuit {
    uint32_t ends[2];
};

typedef NF_LIST(struct nf_circuit) nf_circuits;

struct nf_topo_job {
    const char *name;
    uint32_t line;
    double weight;
    bool reduces; /* no result comes back */
    bool workers_fold;
    nf_numbers workers;
    nf_numbers servers; /* every tree's root is one of them, if there are any */
    const bool *barred; /* NULL, or for each node: its aggregator is not for this job */
};

struct nf_topology {
    struct nf_arena arena;
    const char *source; /* the file or the generator, for messages */
    const char *format;
    NF_LIST(struct nf_topo_node) nodes;
    NF_LIST(struct nf_topo_link) links;
    NF_LIST(struct nf_topo_job) jobs;
    bool generated;
    bool default_job;  /* `jobs` was left out */
    uint32_t adapters; /* in the output of ibnetdiscover */
    enum nf_routing routing;
    nf_time rtt;          /* that aggregators' memory must cover; 0 is the default */
    nf_time reconfigure;  /* for which a new circuit is dark */
    uint32_t ocs_ports;   /* the circuit switch's inputs; 0 if the topology does not say */
    nf_circuits circuits; /* that are among the links for now */
    struct nf_conditions conditions;
    json_t *node_numbers; /* by the name in small letters */
    json_t *link_numbers; /* by the numbers of the ends */
};

struct nf_topology *nf_topology_create(const char *source);
void nf_topology_destroy(struct nf_topology *topology);

const char *nf_routing_name(unsigned routing);

#define nf_topo_fail(topology, line, error, ...) \
    nf_fail_at(error, (topology)->source, line, __VA_ARGS__)

/* Both return NF_NONE if there is none. Names match in any letter case. */
uint32_t nf_topo_find(const struct nf_topology *topology, const char *name);
uint32_t nf_topo_find_arc(const struct nf_topology *topology, uint32_t from, uint32_t to);

/* Copies the name. The node's number is the count of those before it. */
bool nf_topo_add_node(struct nf_topology *topology, struct nf_topo_node node,
                      struct nf_error *error);

/* The same for a name that another program chose, which is changed until it is allowed and free. */
bool nf_topo_import_node(struct nf_topology *topology, struct nf_topo_node node,
                         struct nf_error *error);

/* Refuses a second link between two nodes. */
bool nf_topo_add_link(struct nf_topology *topology, struct nf_topo_link link,
                      struct nf_error *error);

/* Adds one cable, to the link that is there if there is one. */
bool nf_topo_add_cable(struct nf_topology *topology, struct nf_topo_link link,
                       struct nf_error *error);

void nf_topo_remove_last_link(struct nf_topology *topology);

static inline uint32_t nf_arc_from(const struct nf_topology *topology, uint32_t arc)
{
    return topology->links.at[arc / 2].ends[arc % 2];
}

static inline uint32_t nf_arc_to(const struct nf_topology *topology, uint32_t arc)
{
    return nf_arc_from(topology, arc ^ 1);
}

/* What other traffic leaves of an arc. */
static inline uint64_t nf_arc_rate(const struct nf_topology *topology, uint32_t arc)
{
    return topology->links.at[arc / 2].rate - topology->links.at[arc / 2].load;
}

static inline const char *nf_topo_name(const struct nf_topology *topology, uint32_t node)
{
    return topology->nodes.at[node].name;
}

/* The bytes of slots that each bit a second of a tree takes at an aggregator. */
double nf_topo_bytes_for_rate(const struct nf_topology *topology);

/* The nodes that `starts` reach, nearest first. `hops` is NF_NONE for the others. */
struct nf_survey {
    nf_numbers order;
    uint32_t *hops;
};
struct nf_survey nf_topo_survey(const struct nf_topology *topology, const uint32_t *starts,
                                uint32_t count, struct nf_arena *arena);

/* Once all nodes and links are there. */
void nf_topo_find_tiers(struct nf_topology *topology);

/* The nodes that run an aggregator for a job: those with agg and enough memory that it reaches,
 * and its servers, but not its workers. */
nf_numbers nf_topo_aggregators(const struct nf_topology *topology, const struct nf_topo_job *job,
                               struct nf_arena *arena);

/* Whether every link has a rate. */
bool nf_topo_check_rates(const struct nf_topology *topology, struct nf_error *error);

/* Whether each job's workers and servers all reach each other. */
bool nf_topo_check_paths(const struct nf_topology *topology, struct nf_error *error);

#endif
