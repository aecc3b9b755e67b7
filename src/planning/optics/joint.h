/* Chooses one set of circuits for all of a topology's jobs, by the trees that it allows. */
#ifndef NF_PLANNING_OPTICS_JOINT_H
#define NF_PLANNING_OPTICS_JOINT_H

#include "planning/planner/planner.h"
#include "planning/topo/circuits.h"

/* Searches on the model of racks alone, which is quick. It keeps the topology's circuits unless
 * others are clearly better. Jobs are connected in their order, so the last ones may be left
 * out. */
bool nf_circuits_propose(const struct nf_topology *topology, nf_circuits *circuits,
                         struct nf_arena *arena, struct nf_error *error);

/* Runs the planner on the best few results of that search, and sets the winner in the topology.
 * Returns false if a job is left out. */
bool nf_circuits_choose(struct nf_topology *topology, struct nf_planner_options options,
                        struct nf_error *error);

#endif
