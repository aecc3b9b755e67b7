/* How a rank tells the rendezvous server which job it belongs to. The name is made of
 * the ids of all launchers around the rank, and is free again once the job has formed. */
#ifndef NF_CLIENT_JOB_NAME_H
#define NF_CLIENT_JOB_NAME_H

#include "client/launcher.h"
#include "session/messages.h"

/* Fails unless the name will tell this job from any other at a daemon. */
bool nf_job_name_check(const struct nf_identity *identity, struct nf_error *error);

/* `master` is rank 0's own rendezvous server, which has no addresses if there is none. `at_master`
 * says that the ranks meet there, and not at a daemon. */
bool nf_job_name_read(struct nf_job_name *name, const struct nf_identity *identity,
                      const struct nf_endpoint *master, bool at_master, struct nf_error *error);

/* For a tool that runs with a job's variables. Its processes then meet only each other, and never
 * that job's ranks. Call it before any communicator exists. */
void nf_job_name_set_purpose(const char *text);

#endif
