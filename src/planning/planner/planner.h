/* Plans a topology's jobs with any of the algorithms. Every plan passes the checker. */
#ifndef NF_PLANNING_PLANNER_PLANNER_H
#define NF_PLANNING_PLANNER_PLANNER_H

#include "planning/check/check.h"

#define NF_OUTSIDE "exec:" /* starts the name of an algorithm that is another program */

struct nf_planner_options {
    uint64_t seed;
    uint64_t trees;     /* the most that `best` gives a job */
    nf_time time_limit; /* for another program */
};

/* Where one more aggregator would help most. */
struct nf_advice {
    uint32_t node; /* NF_NONE if none of those tried does */
    double gain;   /* in the jobs' rates together */
    uint32_t tried;
    uint32_t places;
};

struct nf_planner;

/* The built-in ones, with `best` first. Ends with NULL. */
extern const char *const nf_algorithms[];

/* Whether the LP solver is there. The first planner would find that out too. */
bool nf_planner_load(struct nf_error *error);

struct nf_planner *nf_planner_create(struct nf_topology *topology,
                                     struct nf_planner_options options, struct nf_error *error);
void nf_planner_destroy(struct nf_planner *planner);

struct nf_audit *nf_planner_run(struct nf_planner *planner, const char *algorithm,
                                struct nf_error *error);

/* States each job's bound in a plan of any origin. */
bool nf_planner_bound(struct nf_planner *planner, struct nf_audit *audit, struct nf_error *error);

/* Plans again with an aggregator in each of the likeliest places. `audit` shows the traffic. */
struct nf_advice nf_planner_advise(struct nf_planner *planner, const struct nf_audit *audit);

#endif
