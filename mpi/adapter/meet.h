#ifndef NF_MPI_MEET_H
#define NF_MPI_MEET_H

#include "base/error.h"
#include "real.h"

/* Makes a netfold communicator of an MPI communicator's ranks. Collective. NULL on failure. */
netfold_comm *nf_meet(MPI_Comm comm, int rank, int size, struct nf_error *error);

#endif
