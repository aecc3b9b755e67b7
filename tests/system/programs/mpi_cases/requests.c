/* Requests, progress and errors. */
#include "cases.h"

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

/* Returns the error of the operation, or MPI_SUCCESS. Rank 0 passes `count` elements. */
static int among_others(int variant, MPI_Comm comm, int count)
{
    int vector[COUNT] = {[COUNT - 1] = rank + 1};
    int received = -1;
    int failure = MPI_SUCCESS;
    MPI_Request requests[3];

    MPI_Irecv(&received, 1, MPI_INT, (rank + 1) % size, 0, WORLD, &requests[0]);
    MPI_Iallreduce(MPI_IN_PLACE, vector, rank ? COUNT : count, MPI_INT, MPI_SUM, comm,
                   &requests[1]);
    MPI_Isend(&rank, 1, MPI_INT, (rank + size - 1) % size, 0, WORLD, &requests[2]);
    while (requests[0] != MPI_REQUEST_NULL || requests[1] != MPI_REQUEST_NULL ||
           requests[2] != MPI_REQUEST_NULL) {
        MPI_Status statuses[3] = {0};
        int result = complete_some(variant, requests, statuses);

        if (result == MPI_ERR_IN_STATUS)
            result = statuses[0].MPI_ERROR | statuses[1].MPI_ERROR | statuses[2].MPI_ERROR;
        failure |= result;
    }
    require(received == (rank + 1) % size && (failure || vector[COUNT - 1] == triangle(size)));
    return failure;
}

void requests(void)
{
    for (int variant = 0; variant < 9; variant++)
        require(among_others(variant, WORLD, COUNT) == MPI_SUCCESS);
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

/* MPI 4.1's calls, which look at several requests and release none. */
static void statuses(void)
{
#if MPI_VERSION * 10 + MPI_SUBVERSION >= 41
    for (int variant = 0; variant < 3; variant++) {
        int value = 1;
        int index = 0;
        MPI_Request request;

        MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, WORLD, &request);
        for (int ended = 0; !ended;) {
            if (variant == 0)
                MPI_Request_get_status_all(1, &request, &ended, MPI_STATUSES_IGNORE);
            else if (variant == 1)
                MPI_Request_get_status_any(1, &request, &index, &ended, MPI_STATUS_IGNORE);
            else
                MPI_Request_get_status_some(1, &request, &ended, &index, MPI_STATUSES_IGNORE);
        }
        require(value == size && request != MPI_REQUEST_NULL);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
#endif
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
    MPI_Request request;

    vector[0] = 1;
    for (int i = 0; i < 3; i++) {
        MPI_Comm_dup(WORLD, &copy);
        MPI_Comm_free(&copy);
    }
    MPI_Comm_dup(WORLD, &copy);
    MPI_Iallreduce(MPI_IN_PLACE, vector, LARGE, MPI_INT, MPI_SUM, copy, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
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

/* The array is compacted between the calls, so that the handles move. */
static void each_fails(MPI_Comm comm, int code)
{
    int values[3] = {0};
    MPI_Request requests[3];

    for (int i = 0; i < 3; i++)
        MPI_Iallreduce(MPI_IN_PLACE, &values[i], 1, MPI_INT, MPI_SUM, comm, &requests[i]);
    for (int left = 3, index = 0; left > 0; requests[index] = requests[--left])
        require(MPI_Waitany(left, requests, &index, MPI_STATUS_IGNORE) == code);
}

/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

/* ---- Errors ---- */

static int handled;

static void count_error(MPI_Comm *comm, int *code, ...)
{
    (void)code;
    handled += *comm != WORLD;
}

static void errors(void)
{
    char text[MPI_MAX_ERROR_STRING];
    int vector[2] = {0};
    int length = 0;
    MPI_Errhandler handler;
    MPI_Request request;
    MPI_Comm copy;

    MPI_Comm_create_errhandler(count_error, &handler);
    MPI_Comm_dup(WORLD, &copy);
    MPI_Comm_set_errhandler(copy, handler);
    MPI_Bcast(vector, 1, MPI_INT, size, copy); /* MPICH 5 returns success after a user's handler */
    require(handled == 1);
    int code = MPI_Allreduce(MPI_IN_PLACE, vector, rank ? 2 : 1, MPI_INT, MPI_SUM, copy);
    MPI_Error_string(code, text, &length);
    require(handled == 2 && strstr(text, "disagree on the count"));
    for (int variant = 0; variant < 9; variant++)
        require(among_others(variant, copy, 1) == code && handled == 3 + variant);
    each_fails(copy, code);
    MPI_Iallreduce(MPI_IN_PLACE, vector, 1, MPI_INT, MPI_SUM, copy, &request);
    MPI_Comm_free(&copy);
    MPI_Errhandler_free(&handler);
    require(MPI_Wait(&request, MPI_STATUS_IGNORE) == code && handled == 15);
    each_once(WORLD, false);
}

const struct mpi_case request_cases[] = {
    {"requests", requests},
    {"beside_a_write", beside_a_write},
    {"statuses", statuses},
    {"never_blocks", never_blocks},
    {"sum_on_a_copy", sum_on_a_copy},
    {"progress", progress},
    {"progress_in_a_loop", progress_in_a_loop},
    {"until_finalize", until_finalize},
    {"errors", errors},
    {0},
};
