/* What the choice of circuits works on: racks, and the resources that trees over them use. A rate
 * is in bits a second, and what is unlimited is infinite. */
#ifndef NF_PLANNING_OPTICS_FABRIC_H
#define NF_PLANNING_OPTICS_FABRIC_H

#include "planning/check/schedule.h"
#include "planning/planner/problem.h"

#define NF_TREES_IN_PASS 512

/* The circuits between each pair of racks, at nf_pair_of(). */
typedef uint16_t *nf_wiring;

/* What circuits can be added to. */
struct nf_stock {
    uint16_t *ports;    /* of each rack */
    double *capacities; /* each pair of racks, each worker's link, each rack's intake, then its
                           memory */
};

struct nf_fabric {
    const struct nf_racks *racks;
    uint32_t count; /* of racks */
    uint32_t pairs; /* its square */
    struct nf_pair {
        uint16_t a, b;
    } * ends; /* of each */
    uint32_t resources;
    struct nf_stock stock;
    double *port_rates;
    uint32_t trees; /* for all jobs in a pass, about. In a crowd each gets few, and the crowd evens
                       the load out */
    uint64_t steps; /* work so far. Searches count this and not time, so that they repeat */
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

static inline uint32_t nf_rack_intake(const struct nf_fabric *fabric, uint32_t rack)
{
    return fabric->resources - 2 * fabric->count + rack;
}

static inline uint32_t nf_rack_memory(const struct nf_fabric *fabric, uint32_t rack)
{
    return fabric->resources - fabric->count + rack;
}

/* The stock's capacities with the circuits' added. */
double *nf_capacities_with(const struct nf_fabric *fabric, const struct nf_stock *stock,
                           const uint16_t *wiring, struct nf_arena *arena);

/* The ports that the wiring leaves free. */
uint16_t *nf_ports_left(const struct nf_fabric *fabric, const uint16_t *ports,
                        const uint16_t *wiring, struct nf_arena *arena);

/* Where a job's workers are. */
struct nf_footprint {
    nf_numbers racks;
    nf_numbers linked; /* the workers that reach their racks by a link */
    uint32_t *workers; /* in each of the fabric's racks */
    double host_rate;  /* of the slowest such link */
    double ceiling;    /* the most that it could get */
};

struct nf_footprint nf_footprint_of(const struct nf_fabric *fabric, const nf_numbers *workers,
                                    struct nf_arena *arena);

/* A part of a job's traffic, on one tree. */
struct nf_share {
    struct nf_rack_tree tree; /* without its rate */
    nf_uses uses;
    uint64_t hash; /* of those */
    double rate;
    double pace; /* at which its rate rises beside the job's other shares */
};

/* For each branch, the edges that meet at its rack, and the flows on the one to its parent. */
void nf_tree_count_flows(const struct nf_footprint *footprint, const struct nf_rack_tree *tree,
                         uint32_t *edges, uint32_t *flows);

/* What each worker's link carries in a rack whose workers do the folding. They take turns at it. */
static inline double nf_folding_load(uint32_t workers, uint32_t edges)
{
    return (2.0 * (workers - 1) + edges) / workers;
}

/* Copies the tree, and works out what it uses. */
struct nf_share nf_share_of(const struct nf_fabric *fabric, const struct nf_footprint *footprint,
                            const struct nf_rack_tree *tree, struct nf_arena *arena);

#endif
