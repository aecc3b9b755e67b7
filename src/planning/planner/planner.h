/* Plans a topology's jobs with any of the algorithms. Every plan passes the checker. */
#ifndef NF_PLANNING_PLANNER_PLANNER_H
#define NF_PLANNING_PLANNER_PLANNER_H

#include "planning/check/check.h"

#define NF_EXTERNAL_PREFIX "exec:" /* The prefix of an algorithm that is an external program. */

struct nf_planner_options {
    uint64_t seed;
    uint64_t trees;     /* The most trees that `best` gives a job. */
    nf_time time_limit; /* The limit for an external program. */
};

/* Where one more aggregator would help most. */
struct nf_advice {
    uint32_t node; /* This is NF_NONE if none of the places tried helps. */
    double gain;   /* The factor by which the sum of the jobs' rates grows. */
    uint32_t tried;
    uint32_t places;
};

struct nf_planner;

/* The names of the built-in algorithms, with `best` first. The list ends with NULL. */
extern const char *const nf_algorithms[];

/* Loads the LP solver, and fails if it is missing. nf_planner_create() does this too. */
bool nf_planner_load(struct nf_error *error);

struct nf_planner *nf_planner_create(struct nf_topology *topology,
                                     struct nf_planner_options options, struct nf_error *error);
void nf_planner_destroy(struct nf_planner *planner);

struct nf_audit *nf_planner_run(struct nf_planner *planner, const char *algorithm,
                                struct nf_error *error);

/* Records each job's upper bound in a plan, whichever algorithm made it. */
bool nf_planner_bound(struct nf_planner *planner, struct nf_audit *audit, struct nf_error *error);

/* Plans again with an aggregator in each of the most promising places, which it picks by the
 * traffic in `audit`. */
struct nf_advice nf_planner_advise(struct nf_planner *planner, const struct nf_audit *audit);

#endif
