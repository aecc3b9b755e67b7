/* What programs rely on in plain MPI, though the standard may not promise it. */
#include "cases.h"

#include <stdio.h>
#include <stdlib.h>

/* The last rank makes the call only after the first has returned from it. */
static void run_ahead(void (*call)(float *vector))
{
    static float vector[2 * COUNT];

    for (int i = 0; i < 300; i++) /* enough for the communicator to be timed */
        sum_integers(WORLD);
    if (rank == size - 1)
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    vector[0] = (float)rank + 1;
    call(vector);
    if (rank == 0)
        MPI_Send(NULL, 0, MPI_INT, size - 1, 0, WORLD);
}

static void broadcast(float *vector)
{
    MPI_Bcast(vector, 500, MPI_FLOAT, 0, WORLD);
    require(vector[0] == 1);
}

static void reduce(float *vector)
{
    MPI_Allreduce(vector, vector + COUNT, 0, MPI_FLOAT, MPI_SUM, WORLD);
    MPI_Reduce(vector, vector + COUNT, 500, MPI_FLOAT, MPI_SUM, size - 1, WORLD);
    require(rank < size - 1 || vector[COUNT] == (float)triangle(size));
}

static void broadcast_runs_ahead(void)
{
    run_ahead(broadcast);
}

/* MPICH's own would wait here. */
static void reduce_runs_ahead(void)
{
    run_ahead(reduce);
}

/* Open MPI delivers it. */
static void shorter_broadcast(void)
{
    static char text[LARGE];

    text[0] = rank == 0 ? 'k' : 0;
    MPI_Bcast(text, rank == 0 ? 10 : LARGE, MPI_CHAR, 0, WORLD);
    require(text[0] == 'k');
}

static int errors;

static void count_error(MPI_Comm *comm, int *code, ...)
{
    (void)comm;
    (void)code;
    errors++;
}

static void report(const char *call, int result, const float *values)
{
    int class = 0;

    MPI_Error_class(result, &class);
    if (rank == 0)
        printf("%s: class %d, %d errors, value %g\n", call, class, errors, (double)values[0]);
}

/* It prints each answer, for a comparison with plain MPI's. */
static void bad_arguments(void)
{
    static float values[RANKS_MAX * COUNT] = {1};
    MPI_Errhandler handler;
    MPI_Datatype uncommitted;
    MPI_Comm copy;

    MPI_Comm_create_errhandler(count_error, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    MPI_Errhandler_free(&handler);
    MPI_Comm_dup(WORLD, &copy);
    for (int i = 0; ranks_share_hosts() && i < CALLS_TO_SHARE; i++)
        MPI_Barrier(copy);
    MPI_Type_contiguous(2, MPI_FLOAT, &uncommitted);
    for (int count = 1; count <= COUNT; count += COUNT - 1) {
        report("allreduce", MPI_Allreduce(values, values, count, MPI_FLOAT, MPI_SUM, copy), values);
        report("scatter", MPI_Reduce_scatter_block(values, values, count, MPI_FLOAT, MPI_SUM, copy),
               values);
    }
    report("allgather", MPI_Allgather(values + rank, 1, MPI_FLOAT, values, 1, MPI_FLOAT, copy),
           values);
#ifdef MPICH /* Open MPI does not check these. */
    report("no input", MPI_Allgather(NULL, 1, MPI_FLOAT, values, 1, MPI_FLOAT, copy), values);
    report("no output", MPI_Allgather(values, 1, MPI_FLOAT, NULL, 1, MPI_FLOAT, copy), values);
#endif
    report("root", MPI_Reduce(values, values + 1, 1, MPI_FLOAT, MPI_SUM, size, copy), values);
    report("operator", MPI_Allreduce(values, values + 1, 1, MPI_FLOAT, MPI_BOR, copy), values);
    report("datatype", MPI_Bcast(values, 1, uncommitted, 0, copy), values);
    MPI_Type_free(&uncommitted);
    each_once(copy, false);
    MPI_Comm_free(&copy);
}

/* For waiting_mpi.c. Rank 1 comes only once rank 0 waits for it inside MPI. */
static void comes_late(void)
{
    if (rank == 0)
        setenv("WAITING", "1", 1);
    if (rank == 1)
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    sum_integers(WORLD);
}

/* On a rank without the shim, this would take any message that the shim sends to the program. */
static void takes_any_message(void)
{
    MPI_Status status;

    if (!getenv("LD_PRELOAD")) {
        MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        fprintf(stderr, "a message with tag %d\n", status.MPI_TAG);
    }
}

static void prints_a_sum(void)
{
    int sum = rank + 1;

    fold(&sum, MPI_INT, MPI_SUM);
    fprintf(stderr, "a sum of %d\n", sum);
}

const struct mpi_case plain_cases[] = {
    {"broadcast_runs_ahead", broadcast_runs_ahead},
    {"reduce_runs_ahead", reduce_runs_ahead},
    {"shorter_broadcast", shorter_broadcast},
    {"bad_arguments", bad_arguments},
    {"comes_late", comes_late},
    {"takes_any_message", takes_any_message},
    {"prints_a_sum", prints_a_sum},
    {0},
};
