/* Rank 1 comes late to each of so many sums: mpi_late SUMS MILLISECONDS */
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    static int vector[4 << 20];
    int rank = 0;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 0; i < 2; i++) /* By the second, the shim has joined netfold. */
        MPI_Allreduce(MPI_IN_PLACE, vector, sizeof vector / sizeof *vector, MPI_INT, MPI_BOR,
                      MPI_COMM_WORLD);
    for (long left = strtol(argv[1], NULL, 10); left > 0; left--) {
        if (rank == 1)
            usleep(1000 * (useconds_t)strtol(argv[2], NULL, 10));
        MPI_Allreduce(MPI_IN_PLACE, vector, 1000, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
