/* Stands between the shim and MPI. Once the program has set WAITING, rank 0 tells rank 1 when it
 * enters MPI's own allreduce. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdlib.h>

int PMPI_Allreduce(const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype, MPI_Op op,
                   MPI_Comm comm)
{
    __typeof__(PMPI_Allreduce) *next = dlsym(RTLD_NEXT, "PMPI_Allreduce");

    if (getenv("WAITING")) {
        unsetenv("WAITING");
        PMPI_Send(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD);
    }
    return next(sendbuf, recvbuf, count, datatype, op, comm);
}
