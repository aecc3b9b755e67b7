/* Divides capacity among jobs, by finding trees for each job and rates for the trees. */
#ifndef NF_PLANNING_OPTICS_RATES_H
#define NF_PLANNING_OPTICS_RATES_H

#include "planning/optics/fabric.h"

/* A job's demand. A list of these is sorted by tier, and within a tier by precedence. */
struct nf_demand {
    const struct nf_footprint *footprint;
    double weight;
    uint32_t tier; /* A later tier gets only what the earlier ones leave. */
    uint32_t job;  /* The caller's number for the job. */

    NF_LIST(struct nf_share) shares;
    double rate;
};

/* Within a tier, the rates are max-min fair by weight, as far as the trees found allow. What they
 * use is subtracted from `free`. */
void nf_divide_capacity(struct nf_fabric *fabric, double *free, struct nf_demand *demands,
                        uint32_t count, struct nf_arena *arena);

/* A lower cost is better. On one shared resource, the sum is least when the rates are in proportion
 * to the weights. */
double nf_demand_cost(const struct nf_demand *demand, double rate);

/* The end of the tier that starts at `first`. */
static inline uint32_t nf_tier_end(const struct nf_demand *demands, uint32_t count, uint32_t first)
{
    uint32_t end = first;

    while (end < count && demands[end].tier == demands[first].tier)
        end++;
    return end;
}

#endif
