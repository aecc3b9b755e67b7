/* Verifies a plan against a topology. It uses none of the solvers' code, and works out IP's routes
 * for itself, so that a fault in either shows. */
#ifndef NF_PLANNING_CHECK_CHECK_H
#define NF_PLANNING_CHECK_CHECK_H

#include "plan/stored.h"
#include "planning/topo/topology.h"

enum nf_limit_kind {
    NF_LIMIT_ARC,
    NF_LIMIT_INTAKE,
    NF_LIMIT_MEMORY
};

/* In bits a second, or for memory in bytes. */
struct nf_limit {
    enum nf_limit_kind kind;
    uint32_t which;  /* arc or node */
    double capacity; /* 0 is unlimited */
    double load;
};

struct nf_audited_job {
    struct nf_stored_job stored;
    uint32_t *nodes; /* the topology's, for each of the stored ones */
    double rate;
    double bound; /* 0 if the plan states none */
    const struct nf_limit *bottleneck;
    uint32_t as_full;   /* the other limits that the job meets, and that are as full */
    uint32_t ambiguous; /* edges that have several shortest routes, of which the plan assumes one */
};

struct nf_audit {
    struct nf_arena arena;
    const struct nf_topology *topology;
    json_t *plan;                /* with what an outside plan may leave out filled in */
    struct nf_audited_job *jobs; /* in the topology's order */
    struct nf_limit *limits;     /* each arc, then each node's intake, then its memory */
    uint32_t limit_count;
};

/* Takes the plan. Jobs that state no rate get the max-min fair one for their shares. Returns NULL
 * if the plan breaks a rule, or overloads anything. */
struct nf_audit *nf_check(const struct nf_topology *topology, json_t *plan, struct nf_error *error);
void nf_audit_destroy(struct nf_audit *audit);

/* States a job's bound in the plan, unless its rate is above it. */
bool nf_audit_set_bound(struct nf_audit *audit, uint32_t job, double bound, struct nf_error *error);

/* "the link from h1 to s1 (10 Gbit/s)". It lasts as long as the audit. */
const char *nf_limit_name(struct nf_audit *audit, const struct nf_limit *limit);

#endif
