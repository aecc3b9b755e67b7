/* Fits stored trees to the ranks and aggregators that a job really has.
 *
 * A node that nobody plays is left out, and its children move up. The ranks of one node hang under
 * one of them. Ranks without a node hang under the root. Where a node gets too many children, the
 * last go further down. */
#ifndef NF_PLAN_DEPLOY_H
#define NF_PLAN_DEPLOY_H

#include "plan/stored.h"
#include "plan/trees.h"

/* Does what nf_plan_make_trees() does. `nodes` has each rank's worker, or NF_ABSENT. The plan's
 * aggregators are the job's. `origins`, unless NULL, gets the tree that each lane follows. */
bool nf_plan_deploy(struct nf_plan *plan, const struct nf_stored_job *job, const uint32_t *nodes,
                    const struct nf_tree_options *options, uint32_t *origins,
                    struct nf_error *error);

#endif
