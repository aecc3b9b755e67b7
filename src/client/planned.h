/* A job that follows a plan over named nodes. With NETFOLD_PLAN, every rank reads the file and
 * finds its own node. A controller sends the plan, and matches the ranks itself. */
#ifndef NF_CLIENT_PLANNED_H
#define NF_CLIENT_PLANNED_H

#include "client/comm.h"
#include "plan/trees.h"

/* Reads the job's part of the file. Free the job even if this fails. */
bool nf_planned_read(struct nf_stored_job *job, const char *path, struct nf_error *error);

/* This rank's worker, or NF_CARD_NO_NODE: by NETFOLD_NODE, else by address, else by hostname. */
uint16_t nf_planned_find_node(const struct nf_stored_job *job, const struct nf_address *own);

/* Gives the communicator's draft its trees: the step's or the file's, if any rank has a node. */
bool nf_planned_make_trees(netfold_comm *comm, json_t *step, const struct nf_tree_options *wishes,
                           struct nf_error *error);

#endif
