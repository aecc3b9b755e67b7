/* Threads, descriptors, processes and memory. */
#include "../../../entries.h"
#include "cases.h"

#include <glob.h>
#include <limits.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <unistd.h>

static void *work_alone(void *comm)
{
    for (int i = 0; i < 5; i++) {
        each_once(*(MPI_Comm *)comm, i % 2);
        if (ranks_share_hosts())
            sum_in_order(*(MPI_Comm *)comm, 1 + 1000 * i, i % 2);
    }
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
    MPI_Comm copies[33];

    for (int i = 0; i < 33; i++) {
        MPI_Comm_dup(WORLD, &copies[i]);
        for (int j = 0; j < 300; j++)
            sum_integers(copies[i]);
    }
    for (int i = 0; i < 33; i++)
        MPI_Comm_free(&copies[i]);
}

/* If the job ended while rank 0 waits in its first collective, a file would stay for ever. */
static void names_no_file_while_it_waits(void)
{
    glob_t files;

    if (rank == 0) {
        MPI_Request request;

        MPI_Irecv(NULL, 0, MPI_INT, 1, 0, WORLD, &request);
        MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD);
        MPI_Barrier(WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        return;
    }
    if (rank == 1) {
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Ssend(NULL, 0, MPI_INT, 0, 0, WORLD);
        require(glob("/dev/shm/netfold-*", 0, NULL, &files) == GLOB_NOMATCH);
    }
    MPI_Barrier(WORLD);
}

static void leaves_mpi_shared_memory(void)
{
    struct statvfs disk;
    MPI_Comm copy;

    MPI_Comm_dup(WORLD, &copy);
    for (int i = 0; i < CALLS_TO_SHARE; i++)
        MPI_Barrier(copy);
    require(statvfs("/dev/shm", &disk) == 0 && 2 * disk.f_bavail >= disk.f_blocks);
    MPI_Comm_free(&copy);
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

const struct mpi_case resource_cases[] = {
    {"threads", threads},
    {"churn", churn},
    {"many_at_once", many_at_once},
    {"names_no_file_while_it_waits", names_no_file_while_it_waits},
    {"leaves_mpi_shared_memory", leaves_mpi_shared_memory},
    {"spawns", spawns},
    {"device", device},
    {"sums", sums},
    {0},
};
