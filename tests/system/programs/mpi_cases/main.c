/* An ordinary MPI program: mpi_cases CASE...
 *
 * Every expected value is worked out here. Rank 0 prints "ok" at the end, and a failure aborts. */
#include "cases.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int rank;
int size;

void check(bool holds, const char *condition, const char *file, int line)
{
    if (holds)
        return;
    fprintf(stderr, "rank %d, %s:%d: %s\n", rank, file, line, condition);
    MPI_Abort(WORLD, 1);
}

static void run_case(const char *name)
{
    const struct mpi_case *const families[] = {
        value_cases, request_cases, resource_cases, bit_cases, plain_cases, fault_cases, NULL};

    for (const struct mpi_case *const *family = families; *family; family++) {
        for (const struct mpi_case *each = *family; each->name; each++) {
            if (strcmp(each->name, name) == 0) {
                each->run();
                return;
            }
        }
    }
    check(false, name, __FILE__, __LINE__);
}

/* With AT_EXIT set it runs at exit, as a C++ program's global object would have it. */
static void finalize(void)
{
    if (getenv("AT_EXIT"))
        MPI_Barrier(WORLD);
    MPI_Finalize();
    if (rank == 0)
        puts("ok");
}

int main(int argc, char **argv)
{
    int level = 0;

    if (getenv("AT_EXIT"))
        atexit(finalize);
    if (argc > 1 && strcmp(argv[1], "threads") == 0)
        MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    else
        MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    for (int i = 1; i < argc; i++)
        run_case(argv[i]);
    if (!getenv("AT_EXIT"))
        finalize();
    return 0;
}
