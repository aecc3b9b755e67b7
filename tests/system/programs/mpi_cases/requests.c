/* Requests and progress. */
#include "cases.h"

#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it knows only MPI_Wait and MPI_Waitall */

/* Returns what the variant returned. */
static int complete_some(int variant, MPI_Request requests[3], MPI_Status statuses[3])
{
    int first = requests[0] != MPI_REQUEST_NULL ? 0 : requests[1] != MPI_REQUEST_NULL ? 1 : 2;
    int indices[3];
    int flag = 0;

    switch (variant) {
    case 0:
        return MPI_Wait(&requests[first], statuses);
    case 1:
        return MPI_Waitall(3, requests, statuses);
    case 2:
        return MPI_Waitany(3, requests, indices, statuses);
    case 3:
        return MPI_Waitsome(3, requests, &flag, indices, statuses);
    case 4:
        return MPI_Test(&requests[first], &flag, statuses);
    case 5:
        return MPI_Testall(3, requests, &flag, statuses);
    case 6:
        return MPI_Testany(3, requests, indices, &flag, statuses);
    case 7:
        return MPI_Testsome(3, requests, &flag, indices, statuses);
    default:
        MPI_Request_get_status(requests[first], &flag, statuses);
        return flag ? MPI_Wait(&requests[first], statuses) : MPI_SUCCESS;
    }
}

static void among_others(int variant)
{
    int vector[COUNT] = {[COUNT - 1] = rank + 1};
    int received = -1;
    MPI_Request requests[3];
    MPI_Status statuses[3];

    MPI_Irecv(&received, 1, MPI_INT, (rank + 1) % size, 0, WORLD, &requests[0]);
    MPI_Iallreduce(MPI_IN_PLACE, vector, COUNT, MPI_INT, MPI_SUM, WORLD, &requests[1]);
    MPI_Isend(&rank, 1, MPI_INT, (rank + size - 1) % size, 0, WORLD, &requests[2]);
    while (requests[0] != MPI_REQUEST_NULL || requests[1] != MPI_REQUEST_NULL ||
           requests[2] != MPI_REQUEST_NULL)
        require(complete_some(variant, requests, statuses) == MPI_SUCCESS);
    require(received == (rank + 1) % size && vector[COUNT - 1] == triangle(size));
}

void requests(void)
{
    for (int variant = 0; variant < 9; variant++)
        among_others(variant);
}

/* MPICH moves a write only in calls that are given its request, and rank 1 needs rank 0's part. */
static void beside_a_write(void)
{
    static int data[COUNT];
    int value = 1;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Info hints;
    MPI_File file;

    MPI_Info_create(&hints);
    MPI_Info_set(hints, "romio_cb_write", "enable");
    MPI_File_open(WORLD, "written", MPI_MODE_CREATE | MPI_MODE_WRONLY, hints, &file);
    MPI_File_iwrite_at_all(file, rank * (MPI_Offset)sizeof data, data, COUNT, MPI_INT, requests);
    if (rank > 0)
        MPI_Wait(requests, statuses);
    MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, WORLD, &requests[1]);
    MPI_Waitall(2, requests, statuses);
    require(value == size);
    MPI_File_close(&file);
    MPI_Info_free(&hints);
}

/* MPI 4.1's calls, which look at several requests and release none. A portable program, such as
 * mpi4py, looks them up at run time, and finds the shim's on any MPI. */
static void statuses(void)
{
    int (*all)(int, const MPI_Request *, int *, MPI_Status *) =
        dlsym(RTLD_DEFAULT, "MPI_Request_get_status_all");
    int (*any)(int, const MPI_Request *, int *, int *, MPI_Status *) =
        dlsym(RTLD_DEFAULT, "MPI_Request_get_status_any");
    int (*some)(int, const MPI_Request *, int *, int *, MPI_Status *) =
        dlsym(RTLD_DEFAULT, "MPI_Request_get_status_some");
    MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    int indices[2] = {1};
    int ended = 0;

    for (int variant = 0; variant < 3; variant++) {
        int value = 1;

        MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, WORLD, &requests[1]);
        for (ended = 0; !ended;) {
            if (variant == 0)
                all(2, requests, &ended, MPI_STATUSES_IGNORE);
            else if (variant == 1)
                any(2, requests, indices, &ended, MPI_STATUS_IGNORE);
            else
                some(2, requests, &ended, indices, MPI_STATUSES_IGNORE);
        }
        require(value == size && ended == 1 && indices[0] == 1 && requests[1] != MPI_REQUEST_NULL);
        MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    }
    any(2, requests, indices, &ended, MPI_STATUS_IGNORE);
    require(ended && indices[0] == MPI_UNDEFINED);
    some(2, requests, &ended, indices, MPI_STATUSES_IGNORE);
    require(ended == MPI_UNDEFINED);
}

/* The same for MPI 4's large counts. */
static void large_counts(void)
{
    int (*allreduce)(const void *, void *, MPI_Count, MPI_Datatype, MPI_Op, MPI_Comm) =
        dlsym(RTLD_DEFAULT, "MPI_Allreduce_c");
    int value = 1;

    require(allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, WORLD) == MPI_SUCCESS);
    require(value == size);
}

/* The first call on a communicator must not wait for the others, and may outlive
 * the communicator. */
static void never_blocks(void)
{
    int value = rank + 1;
    MPI_Comm copy;
    MPI_Request request;

    MPI_Comm_dup(WORLD, &copy);
    if (rank == 1)
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, copy, &request);
    if (rank == 0)
        MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD);
    MPI_Comm_free(&copy);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    require(value == triangle(size));
}

/* The fourth copy is the last that joins as it is made. */
static void sum_on_a_copy(void)
{
    static int vector[LARGE];
    MPI_Comm copy;

    vector[0] = 1;
    for (int i = 0; i < 3; i++) {
        MPI_Comm_dup(WORLD, &copy);
        MPI_Comm_free(&copy);
    }
    MPI_Comm_dup(WORLD, &copy);
    MPI_Allreduce(MPI_IN_PLACE, vector, LARGE, MPI_INT, MPI_SUM, copy);
    require(vector[0] == size);
    MPI_Comm_free(&copy);
}

/* Rank 1 reaches the barrier only if rank 0 takes its message while inside it. */
static void progress(void)
{
    static char message[LARGE];
    MPI_Request request = MPI_REQUEST_NULL;

    if (rank == 0)
        MPI_Irecv(message, LARGE, MPI_CHAR, 1, 0, WORLD, &request);
    if (rank == 1) {
        usleep(100000);
        MPI_Ssend(memset(message, 1, LARGE), LARGE, MPI_CHAR, 0, 0, WORLD);
    }
    MPI_Barrier(WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    require(rank > 1 || message[LARGE - 1] == 1);
}

/* The message needs rank 0's MPI, and rank 0 makes only quick calls to netfold. */
static void progress_in_a_loop(void)
{
    static char message[LARGE];
    MPI_Request request = MPI_REQUEST_NULL;

    if (rank == 0)
        MPI_Irecv(message, LARGE, MPI_CHAR, 1, 0, WORLD, &request);
    if (rank == 1)
        MPI_Issend(message, LARGE, MPI_CHAR, 0, 0, WORLD, &request);
    for (int sent = 0; !sent; MPI_Bcast(&sent, 1, MPI_INT, 1, WORLD)) {
        if (rank == 1)
            MPI_Test(&request, &sent, MPI_STATUS_IGNORE);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static int last_sum = 1;
static MPI_Request last_request;

static int await_last_sum(MPI_Comm comm, int key, void *attribute, void *extra)
{
    (void)comm;
    (void)key;
    (void)attribute;
    (void)extra;
    MPI_Wait(&last_request, MPI_STATUS_IGNORE);
    require(last_sum == size);
    return MPI_SUCCESS;
}

/* As a library does that cleans up inside MPI_Finalize(). */
static void until_finalize(void)
{
    int key = 0;

    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, await_last_sum, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    MPI_Iallreduce(MPI_IN_PLACE, &last_sum, 1, MPI_INT, MPI_SUM, WORLD, &last_request);
}

/* In place, the odd ranks gather with a datatype that has gaps, and free it at once. */
void gather_beside_scatter(bool in_place)
{
    enum {
        PART = 40000
    };
    static int gathered[2 * RANKS_MAX * PART];
    static int vector[RANKS_MAX * PART];
    static int own[PART];
    static int sums[PART];
    int step = in_place && rank % 2 ? 2 : 1;
    MPI_Datatype type = MPI_INT;
    MPI_Request requests[2];
    MPI_Status statuses[2];

    if (step == 2) {
        MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &type);
        MPI_Type_commit(&type);
    }
    for (int i = 0; i < size * PART; i++) {
        gathered[(size_t)step * (size_t)i] = i / PART == rank && in_place ? i : -1;
        own[i % PART] = rank * PART + i % PART;
        vector[i] = i + rank + 1;
    }
    MPI_Iallgather(in_place ? MPI_IN_PLACE : own, PART, MPI_INT, gathered, PART, type, WORLD,
                   &requests[0]);
    if (step == 2)
        MPI_Type_free(&type);
    int *result = in_place ? vector : sums;
    MPI_Ireduce_scatter_block(in_place ? MPI_IN_PLACE : vector, result, PART, MPI_INT, MPI_SUM,
                              WORLD, &requests[1]);
    MPI_Waitall(2, requests, statuses);
    for (int i = 0; i < size * PART; i++)
        require(gathered[(size_t)step * (size_t)i] == i);
    for (int i = 0; i < PART; i++)
        require(result[i] == (rank * PART + i) * size + triangle(size));
}

static void pairs(void)
{
    for (int i = 0; i < 4; i++)
        gather_beside_scatter(i % 2);
}

/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

const struct mpi_case request_cases[] = {
    {"requests", requests},
    {"beside_a_write", beside_a_write},
    {"pairs", pairs},
    {"statuses", statuses},
    {"large_counts", large_counts},
    {"never_blocks", never_blocks},
    {"sum_on_a_copy", sum_on_a_copy},
    {"progress", progress},
    {"progress_in_a_loop", progress_in_a_loop},
    {"until_finalize", until_finalize},
    {0},
};
