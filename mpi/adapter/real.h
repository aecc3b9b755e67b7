/* MPI's own versions of the functions that the front intercepts. Calling their PMPI_ names would
 * lead back into the adapter. */
#ifndef NF_MPI_REAL_H
#define NF_MPI_REAL_H

#include "calls.h"

#include <mpi.h>
#include <netfold/netfold.h>
#include <stdbool.h>

/* Programs that look for newer calls at run time find the front's, so the adapter provides them on
 * any MPI. Their entries in nf_real are NULL where MPI lacks them. */
#if MPI_VERSION < 4
int PMPI_Allreduce_c(const void *, void *, MPI_Count, MPI_Datatype, MPI_Op, MPI_Comm);
int PMPI_Iallreduce_c(const void *, void *, MPI_Count, MPI_Datatype, MPI_Op, MPI_Comm,
                      MPI_Request *);
int PMPI_Reduce_c(const void *, void *, MPI_Count, MPI_Datatype, MPI_Op, int, MPI_Comm);
int PMPI_Bcast_c(void *, MPI_Count, MPI_Datatype, int, MPI_Comm);
int PMPI_Reduce_scatter_block_c(const void *, void *, MPI_Count, MPI_Datatype, MPI_Op, MPI_Comm);
int PMPI_Allgather_c(const void *, MPI_Count, MPI_Datatype, void *, MPI_Count, MPI_Datatype,
                     MPI_Comm);
int PMPI_Iallgather_c(const void *, MPI_Count, MPI_Datatype, void *, MPI_Count, MPI_Datatype,
                      MPI_Comm, MPI_Request *);
int PMPI_Ireduce_scatter_block_c(const void *, void *, MPI_Count, MPI_Datatype, MPI_Op, MPI_Comm,
                                 MPI_Request *);
#endif
#if MPI_VERSION * 10 + MPI_SUBVERSION < 41
int PMPI_Request_get_status_all(int, const MPI_Request[], int *, MPI_Status *);
int PMPI_Request_get_status_any(int, const MPI_Request[], int *, int *, MPI_Status *);
int PMPI_Request_get_status_some(int, const MPI_Request[], int *, int[], MPI_Status *);
#endif

#define NF_MPI_ADAPTED_CALLS NF_MPI_CALLS(X) NF_MPI_LARGE_COUNT_CALLS(NF_MPI_LARGE)
#define NF_MPI_LARGE(name, count, counts) X(name##_c, count)

/* What the adapter does in their place. */
#define X(name, count) __typeof__(PMPI_##name) nf_##name;
NF_MPI_ADAPTED_CALLS
#undef X

struct nf_mpi_table {
#define X(name, count) __typeof__(nf_##name) *name;
    NF_MPI_ADAPTED_CALLS
#undef X
#define X(name, count) __typeof__(PMPI_##name) *name;
    NF_MPI_CONSTRUCTORS(X)
#undef X
};

extern struct nf_mpi_table nf_real;

#endif
