/* An ordinary MPI program: mpi_cases CASE...
 *
 * Every expected value is worked out here. Rank 0 prints "ok" at the end, and a failure aborts. */
#include "../../entries.h"

#include <complex.h>
#include <limits.h>
#include <mpi.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define COUNT 3000
#define RANKS_MAX 8
#define LARGE (1 << 20) /* bytes; past every eager limit */

#define require(condition) check(condition, #condition, __LINE__)

static int rank;
static int size;

static void check(bool holds, const char *condition, int line)
{
    if (holds)
        return;
    fprintf(stderr, "rank %d, line %d: %s\n", rank, line, condition);
    MPI_Abort(WORLD, 1);
}

static int triangle(int ranks)
{
    return ranks * (ranks + 1) / 2;
}

/* ---- Values ---- */

static void fold(void *value, MPI_Datatype type, MPI_Op op)
{
    MPI_Allreduce(MPI_IN_PLACE, value, 1, type, op, WORLD);
}

static void corners(void)
{
    unsigned long extremes[2] = {rank ? ULONG_MAX : 0, rank ? ULONG_MAX : 0};
    int16_t shorts[COUNT];
    signed char small = (signed char)(rank - 1);
    bool flag = rank == 1;
    int truth = rank + 2;
    unsigned char byte = (unsigned char)(1 << rank);
    double complex wave = rank + 1 + 2 * I;

    fold(&extremes[0], MPI_UNSIGNED_LONG, MPI_MIN);
    fold(&extremes[1], MPI_UNSIGNED_LONG, MPI_MAX);
    require(extremes[0] == 0 && extremes[1] == ULONG_MAX);
    for (int i = 0; i < COUNT; i++)
        shorts[i] = INT16_MAX;
    MPI_Allreduce(MPI_IN_PLACE, shorts, COUNT, MPI_INT16_T, MPI_SUM, WORLD);
    require(shorts[0] == (int16_t)(uint16_t)(size * INT16_MAX) && shorts[COUNT - 1] == shorts[0]);
    fold(&small, MPI_SIGNED_CHAR, MPI_MIN);
    fold(&flag, MPI_C_BOOL, MPI_LOR);
    fold(&truth, MPI_INT, MPI_LAND);
    fold(&byte, MPI_BYTE, MPI_BXOR);
    fold(&wave, MPI_C_DOUBLE_COMPLEX, MPI_SUM);
    require(small == -1 && flag && truth == 1 && byte == (1 << size) - 1);
    require(wave == triangle(size) + 2 * size * I);
    MPI_Allreduce(NULL, NULL, 0, MPI_INT, MPI_SUM, WORLD);
}

/* The six blocking collectives, once each. */
static void each_once(MPI_Comm comm, bool in_place)
{
    static _Thread_local int in[RANKS_MAX * COUNT];
    static _Thread_local int out[RANKS_MAX * COUNT];
    const void *send = in_place ? MPI_IN_PLACE : in;
    int me = 0;
    int n = 0;

    MPI_Comm_rank(comm, &me);
    MPI_Comm_size(comm, &n);
    for (int i = 0; i < n * COUNT; i++)
        in[i] = (me + 1) * i;
    memcpy(out, in, sizeof in);
    MPI_Allreduce(send, out, COUNT, MPI_INT, MPI_SUM, comm);
    require(out[COUNT - 1] == triangle(n) * (COUNT - 1) && out[COUNT] == in[COUNT]);

    memcpy(out, in, sizeof in);
    int root = !in_place; /* MPICH 4.0 crashes in place with any other root than 0 */
    MPI_Reduce(me == root ? send : in, me == root ? out : NULL, COUNT, MPI_INT, MPI_MAX, root,
               comm);
    require(me != root || out[COUNT - 1] == n * (COUNT - 1));

    memcpy(out, in, sizeof in);
    MPI_Reduce_scatter_block(send, out, COUNT, MPI_INT, MPI_SUM, comm);
    for (int i = 0; i < COUNT; i++)
        require(out[i] == triangle(n) * (me * COUNT + i));

    memcpy(out, in, sizeof in);
    MPI_Allgather(in_place ? send : &in[(size_t)me * COUNT], in_place ? 0 : COUNT,
                  in_place ? MPI_DATATYPE_NULL : MPI_INT, out, COUNT, MPI_INT, comm);
    for (int i = 0; i < n * COUNT; i++)
        require(out[i] == (i / COUNT + 1) * i);

    MPI_Bcast(in, COUNT, MPI_INT, n - 1, comm);
    require(in[COUNT - 1] == n * (COUNT - 1));
    MPI_Barrier(comm);
}

static void collectives(void)
{
    MPI_Comm reversed;

    each_once(WORLD, false);
    each_once(WORLD, true);
    MPI_Comm_split(WORLD, rank ? 0 : MPI_UNDEFINED, -rank, &reversed);
    if (rank) {
        each_once(reversed, false);
        MPI_Comm_free(&reversed);
    }
}

/* Ranks describe the same four integers in different ways: plainly, with gaps, and
 * back to front. */
static void datatypes(void)
{
    static const int places[3][4] = {{0, 1, 2, 3}, {0, 2, 4, 6}, {3, 2, 1, 0}};
    const int *place = places[rank % 3];
    int stride = rank % 3 == 1 ? 7 : 4;
    int count = rank % 3 ? 1 : 4;
    MPI_Datatype type = MPI_INT;

    if (rank % 3) {
        MPI_Type_create_indexed_block(4, 1, place, MPI_INT, &type);
        MPI_Type_commit(&type);
    }
    for (int root = 0; root < size; root++) {
        int own[8] = {0};
        int all[8 * RANKS_MAX] = {0};

        for (int i = 0; i < 4; i++)
            own[place[i]] = all[rank * stride + place[i]] = 10 * rank + i + 1;
        MPI_Allgather(root % 2 ? MPI_IN_PLACE : own, count, type, all, count, type, WORLD);
        for (int i = 0; i < 4 * size; i++)
            require(all[i / 4 * stride + place[i % 4]] == 10 * (i / 4) + i % 4 + 1);
        MPI_Bcast(own, count, type, root, WORLD);
        for (int i = 0; i < 4; i++)
            require(own[place[i]] == 10 * root + i + 1 && own[5] == 0);
    }
    if (rank % 3)
        MPI_Type_free(&type);
}

/* The standard forbids it, but programs that grew up on Open MPI do it. */
static void one_buffer(void)
{
    int items[RANKS_MAX] = {rank + 1};

    MPI_Allgather(items, 1, MPI_INT, items, 1, MPI_INT, WORLD);
    MPI_Reduce_scatter_block(items, items, 1, MPI_INT, MPI_SUM, WORLD);
    require(items[0] == size * (rank + 1));
}

static void from_bottom(void)
{
    int value = rank + 7;
    int one = 1;
    MPI_Aint address = 0;
    MPI_Datatype type;

    MPI_Get_address(&value, &address);
    MPI_Type_create_hindexed(1, &one, &address, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Bcast(MPI_BOTTOM, 1, type, 0, WORLD);
    require(value == 7);
    MPI_Type_free(&type);
}

/* Joins two strings of decimal digits, which does not commute. */
static void append(void *in, void *inout, int *count, MPI_Datatype *type)
{
    int shift = 1;

    (void)count;
    (void)type;
    while (shift <= *(int *)inout)
        shift *= 10;
    *(int *)inout += *(int *)in * shift;
}

static void left_to_mpi(void)
{
    int digits = rank + 1;
    int expected = 0;
    struct {
        short value;
        int index;
    } located = {(short)-rank, rank};
    long double precise = 1;
    int remote = 0;
    MPI_Op op;
    MPI_Comm half;
    MPI_Comm between;

    MPI_Op_create(append, 0, &op);
    fold(&digits, MPI_INT, op);
    MPI_Op_free(&op);
    for (int i = 1; i <= size; i++)
        expected = 10 * expected + i;
    fold(&located, MPI_SHORT_INT, MPI_MINLOC);
    fold(&precise, MPI_LONG_DOUBLE, MPI_SUM);
    require(digits == expected && located.index == size - 1 && precise == size);

    MPI_Comm_split(WORLD, rank > 0, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, rank == 0, 0, &between);
    MPI_Allreduce(&rank, &remote, 1, MPI_INT, MPI_SUM, between);
    require(remote == (rank ? 0 : triangle(size - 1)));
    MPI_Allreduce(&rank, &remote, 1, MPI_INT, MPI_SUM, MPI_COMM_SELF);
    require(remote == rank);
    MPI_Comm_free(&between);
    MPI_Comm_free(&half);
}

static void locations(void)
{
    int pair[2] = {-rank, rank};
    struct {
        double value;
        int index;
        int neighbour; /* where MPI_DOUBLE_INT has padding */
    } items[RANKS_MAX];

    fold(pair, MPI_2INT, MPI_MINLOC);
    require(pair[0] == 1 - size && pair[1] == size - 1);
    for (int i = 0; i < size; i++) {
        items[i].value = rank >= i;
        items[i].index = 10 + rank;
        items[i].neighbour = rank;
    }
    MPI_Reduce_scatter_block(MPI_IN_PLACE, items, 1, MPI_DOUBLE_INT, MPI_MAXLOC, WORLD);
    require(items[0].value == 1 && items[0].index == 10 + rank);
    items[0].neighbour = rank;
    fold(items, MPI_DOUBLE_INT, MPI_MINLOC);
    require(items[0].index == 10 && items[0].neighbour == rank);
}

/* The operator of plugin.c. */
static void multiply(void *in, void *inout, int *count, MPI_Datatype *type)
{
    const uint32_t *a = in;
    uint32_t *b = inout;

    (void)type;
    for (int i = 0; i < *count; i++, a += 3, b += 3) {
        b[1] = a[0] * b[1] + a[1] * b[2];
        b[0] *= a[0];
        b[2] *= a[2];
    }
}

static void named_datatypes(void)
{
    static const char *const names[] = {"netfold:multiply", "netfold:divide", "matrix"};
    MPI_Datatype type;
    MPI_Op op;

    MPI_Type_contiguous(3, MPI_UINT32_T, &type);
    MPI_Type_commit(&type);
    MPI_Op_create(multiply, 0, &op);
    for (int i = 0; i < 3; i++) {
        uint32_t matrix[3] = {1, (uint32_t)rank + 1, 10}; /* appends a decimal digit */

        MPI_Type_set_name(type, names[i]);
        fold(matrix, type, op);
        require(matrix[1] == 123);
    }
    MPI_Op_free(&op);
    MPI_Type_free(&type);
}

/* Plain floats lose the 1, unless ranks 0 and 2 meet first. */
static void cancellation(void)
{
    float value = rank == 1 ? 1 : (float)(1 - rank) * 0x1p30F;

    fold(&value, MPI_FLOAT, MPI_SUM);
    require(value == 1);
}

/* A communicator that is made without blocking has not joined by its first call. */
static void sum_too_early(void)
{
    float value = 1;
    MPI_Request request;
    MPI_Comm copy;

    MPI_Comm_idup(WORLD, &copy, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE); // NOLINT(clang-analyzer-optin.mpi.MPI-Checker)
    MPI_Barrier(copy);
    MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_FLOAT, MPI_SUM, copy, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    require(value == (float)size);
    MPI_Comm_free(&copy);
}

/* Under a mode, and after joins that failed for calls that did not need them. */
static void sum_without_joining(void)
{
    float value = 1;
    MPI_Comm copy;

    setenv("NETFOLD_IFACE", "absent0", 1);
    MPI_Comm_dup(WORLD, &copy);
    MPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN);
    for (int i = 0; i < 300; i++)
        MPI_Barrier(copy);
    require(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_FLOAT, MPI_SUM, copy) != MPI_SUCCESS);
    MPI_Comm_free(&copy);
}

/* ---- Requests and progress ---- */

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

static void requests(void)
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

/* ---- Threads and resources ---- */

static void *work_alone(void *comm)
{
    for (int i = 0; i < 5; i++)
        each_once(*(MPI_Comm *)comm, i % 2);
    return NULL;
}

static void threads(void)
{
    MPI_Comm copies[2];
    pthread_t workers[2];
    int level = 0;

    MPI_Query_thread(&level);
    require(level == MPI_THREAD_MULTIPLE);
    for (int i = 0; i < 2; i++) {
        MPI_Comm_dup(WORLD, &copies[i]);
        pthread_create(&workers[i], NULL, work_alone, &copies[i]);
    }
    requests();
    for (int i = 0; i < 2; i++) {
        pthread_join(workers[i], NULL);
        MPI_Comm_free(&copies[i]);
    }
}

static void churn(void)
{
    int descriptors = 0;
    int tasks = 0;

    for (int i = 0; i < 100; i++) {
        int value = 1;
        MPI_Comm copy;

        if (i == 10) {
            descriptors = count_entries("/proc/self/fd");
            tasks = count_entries("/proc/self/task");
        }
        MPI_Comm_dup(WORLD, &copy);
        MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, copy);
        require(value == size);
        MPI_Comm_free(&copy);
    }
    /* MPI opens connections late, and the last thread may still be on its way out. */
    require(count_entries("/proc/self/fd") <= descriptors + size);
    require(count_entries("/proc/self/task") <= tasks + 1);
}

/* More busy communicators than the test allows descriptors for. */
static void many_at_once(void)
{
    MPI_Comm copies[12];

    for (int i = 0; i < 12; i++) {
        MPI_Comm_dup(WORLD, &copies[i]);
        for (int j = 0; j < 300; j++)
            MPI_Barrier(copies[i]);
    }
    for (int i = 0; i < 12; i++)
        MPI_Comm_free(&copies[i]);
}

/* The job's own ranks and one that it starts, which has no shim. */
static void spawns(void)
{
    char path[PATH_MAX] = "";
    char *arguments[] = {"-u", "LD_PRELOAD", path, "spawns", NULL};
    MPI_Comm between;
    MPI_Comm merged;

    MPI_Comm_get_parent(&between);
    bool child = between != MPI_COMM_NULL;
    require(readlink("/proc/self/exe", path, sizeof path - 1) > 0);
    if (!child)
        MPI_Comm_spawn("env", arguments, 1, MPI_INFO_NULL, 0, WORLD, &between, MPI_ERRCODES_IGNORE);
    MPI_Intercomm_merge(between, child, &merged);
    each_once(merged, false);
    MPI_Comm_free(&merged);
    MPI_Comm_disconnect(&between);
}

/* For device_mpi.c, whose MPI_Allreduce() takes memory that the processor cannot read. */
static void device(void)
{
    int *vector = mmap(NULL, LARGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    vector[0] = 1;
    if (rank == 1)
        mprotect(vector, LARGE, PROT_NONE);
    fold(vector, MPI_INT, MPI_SUM);
    fold(vector, MPI_INT, MPI_SUM);
    require(vector[0] == size * size);
}

static void sums(void)
{
    static float vector[LARGE];

    for (int i = 0; i < 3; i++)
        MPI_Allreduce(MPI_IN_PLACE, vector, LARGE, MPI_FLOAT, MPI_SUM, WORLD);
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
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {
        {"corners", corners},
        {"beside_a_write", beside_a_write},
        {"sum_without_joining", sum_without_joining},
        {"collectives", collectives},
        {"datatypes", datatypes},
        {"one_buffer", one_buffer},
        {"from_bottom", from_bottom},
        {"left_to_mpi", left_to_mpi},
        {"locations", locations},
        {"named_datatypes", named_datatypes},
        {"cancellation", cancellation},
        {"sum_too_early", sum_too_early},
        {"requests", requests},
        {"statuses", statuses},
        {"never_blocks", never_blocks},
        {"progress", progress},
        {"errors", errors},
        {"threads", threads},
        {"churn", churn},
        {"device", device},
        {"sums", sums},
        {"sum_on_a_copy", sum_on_a_copy},
        {"spawns", spawns},
        {"many_at_once", many_at_once},
        {"until_finalize", until_finalize},
        {"progress_in_a_loop", progress_in_a_loop},
    };
    int level = 0;

    if (getenv("AT_EXIT"))
        atexit(finalize);
    if (argc > 1 && strcmp(argv[1], "threads") == 0)
        MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    else
        MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    for (int i = 1; i < argc; i++) {
        size_t found = 0;

        while (found < sizeof cases / sizeof *cases - 1 && strcmp(cases[found].name, argv[i]) != 0)
            found++;
        require(strcmp(cases[found].name, argv[i]) == 0);
        cases[found].run();
    }
    if (!getenv("AT_EXIT"))
        finalize();
    return 0;
}
