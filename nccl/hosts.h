/* What the launcher tells of the job's hosts. */
#ifndef NF_NCCL_HOSTS_H
#define NF_NCCL_HOSTS_H

#include "base/error.h"

/* Fails if the launcher's variables show that the hosts run unequal numbers of ranks. */
bool nf_hosts_are_equal(struct nf_error *error);

#endif
