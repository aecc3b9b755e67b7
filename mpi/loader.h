/* Finds the program's MPI, and the adapter that was built for it. */
#ifndef NF_MPI_LOADER_H
#define NF_MPI_LOADER_H

#include "calls.h"

/* A handle for dlsym(). */
void *nf_mpi_find_library(void);

/* `name` starts with PMPI_. Stand-ins for MPI have only the MPI_ names, which do too. */
void *nf_mpi_find_call(void *library, const char *name);

/* If there is none, it says so and returns NULL. */
nf_mpi_attach_fn *nf_mpi_load_adapter(void *library);

#endif
