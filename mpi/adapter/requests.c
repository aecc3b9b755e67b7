#include "requests.h"

#include "world.h"

#include <pthread.h>
#include <stdlib.h>

/* Only the thread that holds the handle uses a record. It goes when its operation has succeeded, or
 * its failure has been told. */
struct record {
    MPI_Request handle;
    struct nf_group *group;
    netfold_request *request; /* NULL once it has failed */
    int failure;
    const MPI_Request *place; /* of a failed one's handle, during a call; under the lock */
    struct record *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct record *records;
static atomic_uint record_count;
static atomic_uint failure_count;

/* MPI would give an error from here to the wrong communicator's handler. */
static int describe(void *unused, MPI_Status *status)
{
    (void)unused;
    status->MPI_SOURCE = MPI_ANY_SOURCE;
    status->MPI_TAG = MPI_ANY_TAG;
    PMPI_Status_set_cancelled(status, 0);
    return PMPI_Status_set_elements(status, MPI_BYTE, 0);
}

static int release_nothing(void *unused)
{
    (void)unused;
    return MPI_SUCCESS;
}

static int refuse_to_cancel(void *unused, int complete)
{
    (void)unused;
    (void)complete;
    return MPI_ERR_REQUEST;
}

int nf_requests_add(struct nf_group *group, netfold_request *request, MPI_Request *handle)
{
    struct record *record = malloc(sizeof *record);
    int result =
        record ? PMPI_Grequest_start(describe, release_nothing, refuse_to_cancel, NULL, handle)
               : MPI_ERR_NO_MEM;

    if (result != MPI_SUCCESS) {
        free(record);
        return result;
    }
    nf_group_hold(group);
    pthread_mutex_lock(&lock);
    *record =
        (struct record){.handle = *handle, .group = group, .request = request, .next = records};
    records = record;
    record_count++;
    pthread_mutex_unlock(&lock);
    return MPI_SUCCESS;
}

static struct record *find(const MPI_Request *place)
{
    pthread_mutex_lock(&lock);
    struct record *record = records;
    /* A failed one with a place is inside a call, and MPI may have given its handle out again. */
    while (record && (record->handle != *place || (!record->request && record->place)))
        record = record->next;
    if (record)
        record->place = place;
    pthread_mutex_unlock(&lock);
    return record;
}

static void drop(struct record *record)
{
    pthread_mutex_lock(&lock);
    struct record **link = &records;
    while (*link != record)
        link = &(*link)->next;
    *link = record->next;
    record_count--;
    pthread_mutex_unlock(&lock);

    nf_group_release(record->group);
    free(record);
}

/* Returns whether it has ended. */
static bool advance(struct record *record, bool block)
{
    int done = block;
    netfold_status status =
        block ? nf_world_wait(record->request) : netfold_test(record->request, &done);

    if (!done)
        return false;
    PMPI_Grequest_complete(record->handle);
    if (status == NETFOLD_OK) {
        drop(record);
        return true;
    }
    int failure = nf_world_error(netfold_last_error());
    pthread_mutex_lock(&lock);
    record->request = NULL;
    record->failure = failure;
    failure_count++;
    pthread_mutex_unlock(&lock);
    return true;
}

bool nf_requests_settle(int count, const MPI_Request handles[], bool block)
{
    bool running = false;

    for (int i = 0; handles && i < count && record_count > 0; i++) {
        struct record *record = find(&handles[i]);

        if (record && record->request)
            running |= !advance(record, block);
    }
    return running;
}

int nf_requests_take_failure(int count, const MPI_Request handles[], int *index)
{
    struct record *released = NULL;

    if (failure_count == 0)
        return MPI_SUCCESS;
    pthread_mutex_lock(&lock);
    for (struct record *record = records; record; record = record->next) {
        size_t at = ((uintptr_t)record->place - (uintptr_t)handles) / sizeof(MPI_Request);

        if (record->request || at >= (size_t)count)
            continue;
        if (handles[at] != MPI_REQUEST_NULL) {
            record->place = NULL; /* the program may move the handle before its next call */
        } else {
            released = record;
            *index = (int)at;
        }
    }
    pthread_mutex_unlock(&lock);
    if (!released)
        return MPI_SUCCESS;

    int failure = released->failure;
    struct nf_group *group = released->group;
    nf_group_hold(group);
    failure_count--;
    drop(released);
    nf_group_raise(group, failure);
    nf_group_release(group);
    return failure;
}
