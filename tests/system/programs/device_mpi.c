/* Stands in for a GPU driver, by its file's name, and for an MPI that takes GPU memory: its
 * allreduce makes the page readable first. */
#include <dlfcn.h>
#include <mpi.h>
#include <sys/mman.h>

int PMPI_Allreduce(const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype, MPI_Op op,
                   MPI_Comm comm)
{
    __typeof__(PMPI_Allreduce) *next = dlsym(RTLD_NEXT, "PMPI_Allreduce");

    mprotect(recvbuf, 1, PROT_READ | PROT_WRITE);
    return next(sendbuf, recvbuf, count, datatype, op, comm);
}
