/* The trees and windows of a simulated job's plans. Ranks that ask for the same plan share its
 * trees. Each plan after the first draws other ones. */
#ifndef NF_TOOLS_SIM_PLANS_H
#define NF_TOOLS_SIM_PLANS_H

#include "tools/sim/world.h"

struct nf_sim_plans {
    struct nf_tree_builder builder;
    struct nf_sim_world *world;
    struct nf_sim_shared_plan *shared;
    struct nf_plan first; /* The first that the job has run on. It has no lane until then. */
};

struct nf_sim_plans *nf_sim_plans_create(struct nf_sim_world *world);
void nf_sim_plans_free(struct nf_sim_plans *plans);

#endif
