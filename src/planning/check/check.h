/* Verifies a plan against a topology. It uses none of the solvers' code, and works out IP's routes
 * for itself, so that a fault in either shows. */
#ifndef NF_PLANNING_CHECK_CHECK_H
#define NF_PLANNING_CHECK_CHECK_H

#include "plan/stored.h"
#include "planning/topo/topology.h"

enum nf_limit_kind {
    NF_LIMIT_ARC,
    NF_LIMIT_INGRESS,
    NF_LIMIT_MEMORY
};

/* A link's or an aggregator's capacity and load, in bits a second, or in bytes for memory. */
struct nf_limit {
    enum nf_limit_kind kind;
    uint32_t which;  /* The index of the arc or the node. */
    double capacity; /* 0 means unlimited. */
    double load;
};

struct nf_audited_job {
    struct nf_stored_job stored;
    uint32_t *nodes; /* The topology's number for each node of `stored`. */
    double rate;
    double bound; /* This is 0 if the plan states no bound. */
    const struct nf_limit *bottleneck;
    uint32_t as_full; /* How many other limits that the job uses are as full as its bottleneck. */
    /* How many edges have several shortest routes, of which the plan assumes one. */
    uint32_t ambiguous;
    double memory;      /* The most bytes that the job takes at any one aggregator, or 0. */
    uint32_t memory_at; /* That aggregator's node. */
};

struct nf_audit {
    struct nf_arena arena;
    const struct nf_topology *topology;
    json_t *plan;                /* The plan, with the optional keys filled in. */
    struct nf_audited_job *jobs; /* These are in the topology's order. */
    struct nf_limit *limits;     /* All arcs, then each node's ingress, then each node's memory. */
    uint32_t limit_count;
};

/* Checks a plan, and takes ownership of it. A job that states no rate gets the max-min fair rate
 * for its shares. Returns NULL if the plan breaks a rule or overloads anything. */
struct nf_audit *nf_check(const struct nf_topology *topology, json_t *plan, struct nf_error *error);
void nf_audit_destroy(struct nf_audit *audit);

/* Records a job's bound in the plan. Fails if the job's rate is above it. */
bool nf_audit_set_bound(struct nf_audit *audit, uint32_t job, double bound, struct nf_error *error);

/* Returns a text such as "the link from h1 to s1 (10 Gbit/s)", which lives as long as the audit. */
const char *nf_limit_name(struct nf_audit *audit, const struct nf_limit *limit);

#endif
