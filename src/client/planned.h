/* A job that follows a plan over named nodes. With NETFOLD_PLAN, every rank reads the file and
 * finds its own node. */
#ifndef NF_CLIENT_PLANNED_H
#define NF_CLIENT_PLANNED_H

#include "plan/stored.h"

/* Reads the job's part of the file. Free the job even if this fails. */
bool nf_planned_read(struct nf_stored_job *job, const char *path, struct nf_error *error);

/* This rank's worker, or NF_NO_NODE: by NETFOLD_NODE, else by address, else by hostname. */
uint16_t nf_planned_find_node(const struct nf_stored_job *job, const struct nf_address *own);

#endif
