/* Someone else's algorithm: a program that reads a topology as JSON, and prints a plan. */
#ifndef NF_PLANNING_PLANNER_OUTSIDE_H
#define NF_PLANNING_PLANNER_OUTSIDE_H

#include "planning/planner/planner.h"

/* `command` is a file's name, or else words with spaces between them. */
json_t *nf_outside_plan(const struct nf_topology *topology, const char *command,
                        const struct nf_planner_options *options, struct nf_error *error);

#endif
