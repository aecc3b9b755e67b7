/* Faults that end a netfold job, and that plain MPI outlives. */
#include "cases.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAUSE_SECONDS 4 /* more than the test's NETFOLD_TIMEOUT and the second of grace */

/* Rank 1 stands still, as it does under a debugger. */
static void freeze(void)
{
    pid_t self = getpid();
    pid_t helper = rank == 1 ? fork() : -1;

    if (helper == 0) {
        kill(self, SIGSTOP);
        sleep(PAUSE_SECONDS);
        _exit(kill(self, SIGCONT));
    }
    if (helper > 0)
        waitpid(helper, NULL, 0);
}

/* Rank 0 runs the shell command in the variable FAULT. */
static void fault(void)
{
    const char *command = getenv("FAULT");

    require(rank != 0 || (command && system(command) == 0)); // NOLINT(cert-env33-c)
    MPI_Barrier(WORLD);
}

static void small_sums(void)
{
    sum_in_order(WORLD, COUNT, true);
}

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker) */

/* Rank 0 needs a message that the last rank sends only after its sums have ended. */
static void sums_across(void (*event)(void))
{
    static int vectors[3][COUNT];
    MPI_Request requests[3];
    MPI_Status statuses[3];

    for (int i = 0; i < 3; i++) {
        if (i == 1)
            event();
        vectors[i][COUNT - 1] = (i + 1) * (rank + 1);
        MPI_Iallreduce(MPI_IN_PLACE, vectors[i], COUNT, MPI_INT, MPI_SUM, WORLD, &requests[i]);
    }
    if (rank == 0)
        MPI_Recv(NULL, 0, MPI_INT, size - 1, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Waitall(3, requests, statuses);
    if (rank == size - 1)
        MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
    for (int i = 0; i < 3; i++)
        require(vectors[i][COUNT - 1] == (i + 1) * triangle(size));
}

/* The last rank waits for its sum before the barrier, and the others after it. */
static void barrier_across_a_pause(void)
{
    static int vector[LARGE];
    MPI_Request request;

    vector[0] = 1;
    freeze();
    MPI_Iallreduce(MPI_IN_PLACE, vector, LARGE, MPI_INT, MPI_SUM, WORLD, &request);
    if (rank == size - 1)
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    require(vector[0] == size);
}

/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

static void requests_across_a_pause(void)
{
    sums_across(freeze);
    gather_beside_scatter(true); /* netfold has failed by now, so MPI repeats both. */
}

/* After each sum, every rank waits for its neighbour outside the shim's collectives. */
static void sums_and_halos(void)
{
    for (int i = 0; i < 100; i++) {
        float value = (float)(i + rank);

        fold(&value, MPI_FLOAT, MPI_SUM);
        require(value == (float)(i * size + triangle(size - 1)));
        MPI_Sendrecv_replace(&value, 1, MPI_FLOAT, (rank + 1) % size, 0, (rank + size - 1) % size,
                             0, WORLD, MPI_STATUS_IGNORE);
    }
}

const struct mpi_case fault_cases[] = {
    {"freeze", freeze},
    {"fault", fault},
    {"small_sums", small_sums},
    {"requests_across_a_pause", requests_across_a_pause},
    {"barrier_across_a_pause", barrier_across_a_pause},
    {"sums_and_halos", sums_and_halos},
    {0},
};
