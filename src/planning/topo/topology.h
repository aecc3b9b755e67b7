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
    NF_ROUTING_STATIC, /* One shortest route for each destination. */
    NF_ROUTING_ECMP,   /* Each hop spreads traffic evenly over the shortest routes. */
    NF_ROUTING_FREE,   /* A plan may choose each edge's route. */
    NF_ROUTING_COUNT
};

/* In the structs below, rates are in bits a second, and `line` is 0 if there is no file. */
struct nf_topo_node {
    const char *name;
    const char *address; /* This may be NULL. */
    uint32_t line;
    bool is_switch;
    bool aggregates;
    uint64_t agg_rate;   /* 0 means unlimited. */
    uint64_t agg_memory; /* In bytes. 0 means unlimited. */
    uint32_t optical_ports;
    /* Its first port at the circuit switch, or 0 to follow the previous node's ports. */
    uint32_t optical_first;
    uint64_t optical_rate;
    /* 0 for a host. For a switch, the hops to the nearest host that does not aggregate. */
    uint32_t tier;
    nf_numbers arcs; /* The arcs that leave the node, in the order of the links. */
};

/* All the cables between two nodes. Its two directions are the arcs 2i and 2i + 1. */
struct nf_topo_link {
    uint32_t ends[2];
    uint64_t rate; /* The rate of all the cables together, or 0 if it is unknown. */
    uint64_t load;
    uint32_t cables;
    uint32_t line;
    uint32_t circuits; /* How many of the cables go through the circuit switch. */
    nf_time delay;     /* The propagation delay in each direction. */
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
    bool reduces; /* The job is a reduce, so no result is sent back. */
    bool workers_fold;
    nf_numbers workers;
    nf_numbers servers; /* If there are any servers, every tree's root is one of them. */
    const bool *barred; /* NULL, or whether the job is barred from each node's aggregator. */
};

struct nf_topology {
    struct nf_arena arena;
    const char *source; /* The name of the file or the generator, for messages. */
    const char *format;
    const char *name; /* Its name in a file that may hold several topologies, or NULL. */
    NF_LIST(struct nf_topo_node) nodes;
    NF_LIST(struct nf_topo_link) links;
    NF_LIST(struct nf_topo_job) jobs;
    bool generated;
    bool renamed;      /* A node does not have the name that the file gives it. */
    bool default_job;  /* The file has no `jobs`, so a default job was made. */
    uint32_t adapters; /* The number of adapters in the output of ibnetdiscover. */
    enum nf_routing routing;
    /* What hosts and queues add to a tree's round trip, or 0 for the default. */
    nf_time rtt;
    nf_time reconfigure;   /* How long a new circuit stays dark. */
    nf_time circuit_delay; /* The delay of a link that consists of circuits alone. */
    /* The circuit switch's number of inputs, or 0 if the topology does not say. */
    uint32_t ocs_ports;
    nf_circuits circuits; /* The circuits that are currently included in the links. */
    struct nf_conditions conditions;
    json_t *node_numbers; /* Each node's number, by its name in lower case. */
    json_t *link_numbers; /* Each link's number, by the numbers of its ends. */
};

struct nf_topology *nf_topology_create(const char *source);
void nf_topology_destroy(struct nf_topology *topology);

const char *nf_routing_name(unsigned routing);

#define nf_topo_fail(topology, line, error, ...) \
    nf_fail_at(error, (topology)->source, line, __VA_ARGS__)

/* Both return NF_NONE if there is none. Names match in any letter case. */
uint32_t nf_topo_find(const struct nf_topology *topology, const char *name);
uint32_t nf_topo_find_arc(const struct nf_topology *topology, uint32_t from, uint32_t to);

/* Returns the size of the text before its first byte that is not UTF-8. */
size_t nf_topo_utf8_span(const char *text);

#define NF_TOPO_NOT_UTF8 "is not UTF-8; save the file as UTF-8"

/* If the two names differ, warns of it. A topology gets one such warning. */
void nf_topo_warn_of_renaming(struct nf_topology *topology, uint32_t line, const char *given,
                              const char *name);

/* Copies the name. The node's number is the count of those before it. */
bool nf_topo_add_node(struct nf_topology *topology, struct nf_topo_node node,
                      struct nf_error *error);

/* Adds a node whose name comes from another program. The name is changed until it is valid and
 * unique, with a warning. */
bool nf_topo_import_node(struct nf_topology *topology, struct nf_topo_node node,
                         struct nf_error *error);

/* Refuses a second link between two nodes. */
bool nf_topo_add_link(struct nf_topology *topology, struct nf_topo_link link,
                      struct nf_error *error);

/* Adds one cable between two nodes. If they have a link already, the cable joins it, and
 * the link keeps its delay. */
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

/* Returns an arc's rate, less the load of other traffic. */
static inline uint64_t nf_arc_rate(const struct nf_topology *topology, uint32_t arc)
{
    return topology->links.at[arc / 2].rate - topology->links.at[arc / 2].load;
}

static inline nf_time nf_arc_delay(const struct nf_topology *topology, uint32_t arc)
{
    return topology->links.at[arc / 2].delay;
}

static inline const char *nf_topo_name(const struct nf_topology *topology, uint32_t node)
{
    return topology->nodes.at[node].name;
}

bool nf_topo_has_delays(const struct nf_topology *topology);

/* The bytes of slots that each bit a second of a tree takes at an aggregator. `round_trip` is the
 * tree's, over the links' delays. */
double nf_topo_bytes_for_rate(const struct nf_topology *topology, nf_time round_trip);

/* The result of a breadth-first search: the nodes that `starts` reach, nearest first. `hops` is
 * NF_NONE for the others. */
struct nf_topo_survey {
    nf_numbers order;
    uint32_t *hops;
};
struct nf_topo_survey nf_topo_survey(const struct nf_topology *topology, const uint32_t *starts,
                                     uint32_t count, struct nf_arena *arena);

/* Call this once all nodes and links have been added. */
void nf_topo_find_tiers(struct nf_topology *topology);

/* Returns the nodes that run an aggregator for a job: its servers, and the reachable nodes with
 * `agg` and enough memory. Its workers are not included. */
nf_numbers nf_topo_aggregators(const struct nf_topology *topology, const struct nf_topo_job *job,
                               struct nf_arena *arena);

/* Whether every link has a rate. */
bool nf_topo_check_rates(const struct nf_topology *topology, struct nf_error *error);

/* Identifies each node's connected component by the first of its nodes. */
const uint32_t *nf_topo_islands(const struct nf_topology *topology, struct nf_arena *arena);

/* Whether each job's workers and servers all reach each other. */
bool nf_topo_check_paths(const struct nf_topology *topology, struct nf_error *error);

#endif
