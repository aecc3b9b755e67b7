/* Shares capacities out among jobs: it finds each its trees, and their rates. */
#ifndef NF_PLANNING_OPTICS_RATES_H
#define NF_PLANNING_OPTICS_RATES_H

#include "planning/optics/fabric.h"

/* Lists of these are in the order of their tiers, and within a tier of their precedence. */
struct nf_demand {
    const struct nf_footprint *footprint;
    double weight;
    uint32_t tier; /* a later one gets what the earlier ones leave */
    uint32_t job;  /* for the caller */

    NF_LIST(struct nf_share) shares;
    double rate;
};

/* Within a tier, rates are max-min fair by weight, as far as the trees that it finds allow. `free`
 * is left with what remains. */
void nf_share_out(struct nf_fabric *fabric, double *free, struct nf_demand *demands, uint32_t count,
                  struct nf_arena *arena);

/* Less is better. On one resource, it is least where the rates go by the weights. */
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
