/* The model on which circuits are chosen: racks, and the resources that trees over them use. Rates
 * are in bits a second, and an unlimited capacity is INFINITY. */
#ifndef NF_PLANNING_OPTICS_FABRIC_H
#define NF_PLANNING_OPTICS_FABRIC_H

#include "planning/check/schedule.h"
#include "planning/planner/problem.h"

#define NF_TREES_IN_PASS 512

/* A wiring is the number of circuits between each pair of racks, indexed by nf_pair_of(). */
typedef uint16_t *nf_wiring;

/* The ports and the capacity that are available before circuits are added. */
struct nf_free_capacity {
    uint16_t *ports; /* Each rack's optical ports. */
    /* For each pair of racks, then each worker's link, each rack's ingress, and each rack's
     * memory. */
    double *capacities;
};

struct nf_fabric {
    const struct nf_racks *racks;
    uint32_t count; /* The number of racks. */
    uint32_t pairs; /* The square of `count`. */
    struct nf_pair {
        uint16_t a, b;
    } * ends; /* The two racks of each pair. */
    uint32_t resources;
    struct nf_free_capacity available;
    double *port_rates;
    /* About how many trees all jobs together get in one pass. With many jobs each gets few, and
     * their number evens out the load. */
    uint32_t trees;
    /* The work done so far. Searches count steps instead of time, so that they are repeatable. */
    uint64_t steps;
};

/* Without `aggregates`, no rack's aggregator has any capacity. */
struct nf_fabric nf_fabric_make(const struct nf_racks *racks, bool aggregates,
                                struct nf_arena *arena);

static inline uint32_t nf_pair_of(const struct nf_fabric *fabric, uint32_t a, uint32_t b)
{
    return a < b ? a * fabric->count + b : b * fabric->count + a;
}

static inline double nf_pair_rate(const struct nf_fabric *fabric, uint32_t pair)
{
    double a = fabric->port_rates[fabric->ends[pair].a];
    double b = fabric->port_rates[fabric->ends[pair].b];

    return a < b ? a : b;
}

static inline uint32_t nf_rack_ingress(const struct nf_fabric *fabric, uint32_t rack)
{
    return fabric->resources - 2 * fabric->count + rack;
}

static inline uint32_t nf_rack_memory(const struct nf_fabric *fabric, uint32_t rack)
{
    return fabric->resources - fabric->count + rack;
}

/* Returns the free capacities with those of the wiring's circuits added. */
double *nf_capacities_with(const struct nf_fabric *fabric, const struct nf_free_capacity *available,
                           const uint16_t *wiring, struct nf_arena *arena);

/* The ports that the wiring leaves free. */
uint16_t *nf_ports_left(const struct nf_fabric *fabric, const uint16_t *ports,
                        const uint16_t *wiring, struct nf_arena *arena);

/* Where a job's workers are. */
struct nf_footprint {
    nf_numbers racks;
    nf_numbers linked; /* The workers that reach their racks over a link. */
    uint32_t *workers; /* The number of workers in each of the fabric's racks. */
    double host_rate;  /* The rate of the slowest link of a worker. */
    double ceiling;    /* An upper bound on the job's rate. */
};

struct nf_footprint nf_footprint_of(const struct nf_fabric *fabric, const nf_numbers *workers,
                                    struct nf_arena *arena);

/* A part of a job's traffic, on one tree. */
struct nf_share {
    struct nf_rack_tree tree; /* The tree's own `rate` is unused. */
    nf_uses uses;
    uint64_t hash; /* A hash of `uses`. */
    double rate;
    double pace; /* How fast its rate rises, relative to the job's other shares. */
};

/* For each branch, counts the edges that meet at its rack, and the flows on the edge to its
 * parent. */
void nf_tree_count_flows(const struct nf_footprint *footprint, const struct nf_rack_tree *tree,
                         uint32_t *edges, uint32_t *flows);

/* The load on each worker's link, in a rack whose workers share the folding equally. */
static inline double nf_folding_load(uint32_t workers, uint32_t edges)
{
    return (2.0 * (workers - 1) + edges) / workers;
}

/* Copies the tree, and works out what it uses. */
struct nf_share nf_share_of(const struct nf_fabric *fabric, const struct nf_footprint *footprint,
                            const struct nf_rack_tree *tree, struct nf_arena *arena);

#endif
