/* Who holds the aggregators' regions. A region is taken while the controller has assigned it or the
 * aggregator reports a lease on it, so a job that is slow to move off still counts. */
#ifndef NF_CONTROLLER_REGIONS_H
#define NF_CONTROLLER_REGIONS_H

#include "controller/state.h"

/* Works out each aggregator's holders and each tenant's usage. */
void nf_regions_count(struct nf_controller *controller);

/* A tenant's usage as last counted. It is zero for one that holds nothing. */
struct nf_tenant_usage nf_regions_usage(const struct nf_controller *controller, const char *tenant);

/* What a job may still take. It is valid until the next assignment. */
struct nf_allowance {
    const struct nf_admitted *job;
    uint64_t memory;
    const char *why; /* The reason for the last denial. */
};

struct nf_allowance nf_regions_allowance(const struct nf_admitted *job);

/* Whether the job has a region there, or can have one out of the allowance, which this spends. */
bool nf_regions_grant(struct nf_allowance *allowance, const struct nf_registered *aggregator);

/* What a job is to be assigned. */
struct nf_allocation {
    struct nf_assigned_aggregator *aggregators;
    uint32_t aggregators_count;
    const char *plan; /* The job's entry of a plan, as JSON text, or NULL. */
    uint32_t trees;   /* How many that plan has. */
    const char *why;  /* Why the job gets no aggregator. NULL or empty if its plan needs none. */
};

/* Tells the job, unless nothing changes. */
void nf_regions_assign(struct nf_admitted *job, const struct nf_allocation *allocation);

#endif
