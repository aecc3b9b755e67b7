#ifndef NF_MPI_BOOTSTRAP_H
#define NF_MPI_BOOTSTRAP_H

#include "base/error.h"
#include "real.h"

/* Makes a netfold communicator of an MPI communicator's ranks. It is collective, and returns NULL
 * on failure. */
netfold_comm *nf_bootstrap(MPI_Comm comm, int rank, int size, struct nf_error *error);

#endif
