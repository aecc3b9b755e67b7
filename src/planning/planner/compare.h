/* Runs several planning algorithms on the same topologies, and collects their results. */
#ifndef NF_PLANNING_PLANNER_COMPARE_H
#define NF_PLANNING_PLANNER_COMPARE_H

#include "planning/planner/planner.h"

/* What one algorithm achieved for one job on one seed. */
struct nf_comparison_row {
    uint64_t seed;
    const char *algorithm;
    const char *job;
    double rate;  /* Bits a second. */
    double bound; /* The proven upper bound on the rate. */
    uint32_t trees;
    double seconds; /* The time taken to plan all of the topology's jobs. */
};

/* One algorithm's results, each summed over all seeds and jobs. */
struct nf_algorithm_totals {
    const char *name;
    uint64_t plans;
    uint64_t jobs;
    double rate;
    double of_bound; /* The rate as a fraction of the bound. */
    double of_best;  /* The rate as a fraction of the rate that `best` gives. */
    double trees;
    double seconds;
};

struct nf_comparison {
    struct nf_arena arena; /* The caller frees it. */
    NF_LIST(struct nf_algorithm_totals) totals;
    NF_LIST(struct nf_comparison_row) rows;
    bool failed; /* Some algorithm failed on some seed. */
};

/* Compares the built-in algorithms, and the external programs in `algorithms`, which ends with
 * NULL. */
void nf_comparison_init(struct nf_comparison *comparison, const char *const *algorithms);

/* Runs each algorithm on the planner's topology. A failure is logged, and the other results stay.
 */
void nf_comparison_add(struct nf_comparison *comparison, struct nf_planner *planner, uint64_t seed);

#endif
