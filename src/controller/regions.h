/* Who holds the aggregators' regions. A region is taken while the controller has assigned it or the
 * aggregator reports a lease on it, so a job that is slow to move off still counts. */
#ifndef NF_CONTROLLER_REGIONS_H
#define NF_CONTROLLER_REGIONS_H

#include "controller/state.h"

/* Works out each aggregator's holders and each tenant's use. */
void nf_regions_count(struct nf_controller *controller);

/* What a job may still take. It holds until the next assignment. */
struct nf_allowance {
    const struct nf_admitted *job;
    uint64_t memory;
    const char *why; /* it was last denied one */
};

struct nf_allowance nf_regions_allowance(const struct nf_admitted *job);

/* Whether the job has a region there, or can have one out of the allowance, which this spends. */
bool nf_regions_grant(struct nf_allowance *allowance, const struct nf_registered *aggregator);

/* Tells the job, unless nothing changes. Takes `addresses`. `plan` may be NULL. `why` says why a
 * job gets no aggregator, and is NULL if its plan needs none. */
void nf_regions_assign(struct nf_admitted *job, json_t *addresses, json_t *plan, const char *why);

#endif
