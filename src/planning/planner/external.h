/* Runs an external algorithm: a program that reads a topology as JSON, and prints a plan. */
#ifndef NF_PLANNING_PLANNER_EXTERNAL_H
#define NF_PLANNING_PLANNER_EXTERNAL_H

#include "planning/planner/planner.h"

/* `command` is the name of a file, or else a command line whose words are separated by spaces. */
json_t *nf_external_plan(const struct nf_topology *topology, const char *command,
                         const struct nf_planner_options *options, struct nf_error *error);

#endif
