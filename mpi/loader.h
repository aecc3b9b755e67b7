/* Finds the program's MPI, and the adapter that was built for it. */
#ifndef NF_MPI_LOADER_H
#define NF_MPI_LOADER_H

#include "calls.h"

/* Returns a handle for dlsym(). */
void *nf_mpi_find_library(void);

/* `name` starts with PMPI_. Stub libraries for MPI have only the MPI_ names, which are tried
 * too. */
void *nf_mpi_find_call(void *library, const char *name);

/* If there is no adapter, it prints a message and returns NULL. */
nf_mpi_attach_fn *nf_mpi_load_adapter(void *library);

#endif
