/* Fits stored trees to the ranks and aggregators that a job really has.
 *
 * A node without a rank or an aggregator is left out, and its children move up. The ranks of one
 * node become children of one of them. Ranks without a node become children of the root. If a node
 * gets too many children, the last ones move further down. */
#ifndef NF_PLAN_DEPLOY_H
#define NF_PLAN_DEPLOY_H

#include "plan/stored.h"
#include "plan/trees.h"

/* Works like nf_plan_make_trees(), from stored trees. `nodes` has each rank's worker, or NF_ABSENT.
 * The plan's aggregators must be the stored job's. Unless `origins` is NULL, it receives the stored
 * tree that each lane follows. */
bool nf_plan_deploy(struct nf_plan *plan, const struct nf_stored_job *job, const uint32_t *nodes,
                    const struct nf_tree_options *options, uint32_t *origins,
                    struct nf_error *error);

#endif
