/* Finds out whether every rank has the shim, before the adapter's first collective call. On a rank
 * without it, that call would pair off with one of the program's, and give it garbage. */
#ifndef NF_MPI_PRESENCE_H
#define NF_MPI_PRESENCE_H

#include "real.h"

/* Returns a new communicator of all ranks. If a rank lacks the shim, it ends the job with an error
 * that names that rank. */
MPI_Comm nf_presence_check(void);

#endif
