/* One set of circuits for a topology's jobs, chosen by the trees that it allows. */
#ifndef NF_PLANNING_OPTICS_JOINT_H
#define NF_PLANNING_OPTICS_JOINT_H

#include "planning/planner/planner.h"
#include "planning/topo/circuits.h"

/* Searches among racks alone, which is quick. It keeps the topology's own circuits unless others
 * are clearly better. Jobs are connected in their order, and the last may be left out. */
bool nf_circuits_propose(const struct nf_topology *topology, nf_circuits *circuits,
                         struct nf_arena *arena, struct nf_error *error);

/* Has the planner judge the best few of that search, and sets the winner. False if a job is left
 * out. */
bool nf_circuits_choose(struct nf_topology *topology, struct nf_planner_options options,
                        struct nf_error *error);

#endif
