/* Sums the same floats on several plans and many lossy networks, and counts the outcomes. */
#ifndef NF_TOOLS_SIM_HASHES_H
#define NF_TOOLS_SIM_HASHES_H

#include "tools/sim/sim.h"

#define NF_HASH_PLANS 7

/* How many different results there were. */
struct nf_hash_counts {
    uint64_t of_plan[NF_HASH_PLANS];
    uint64_t of_all;
};

const char *nf_hash_plan_name(unsigned plan);

/* Runs each plan on the seeds from `first` on. */
bool nf_hashes_count(enum nf_reproducible mode, uint64_t first, uint64_t seeds,
                     struct nf_hash_counts *counts, struct nf_error *error);

/* Whether the counts are what the mode promises. With `off`, they must show that the order matters.
 */
bool nf_hashes_hold(enum nf_reproducible mode, const struct nf_hash_counts *counts);

#endif
