/* Finds where one more aggregator would help most: on a switch that has none, or beside a limited
 * one, whose capacity it then doubles. */
#ifndef NF_PLANNING_PLANNER_ADVICE_H
#define NF_PLANNING_PLANNER_ADVICE_H

#include "planning/planner/planner.h"
#include "planning/planner/problem.h"

/* The topology is changed during the search, and restored. */
struct nf_advice nf_advise(struct nf_topology *topology, const struct nf_audit *audit,
                           const nf_stripes *best, const struct nf_planner_options *options);

#endif
