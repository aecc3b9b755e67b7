/* A request may complete only when no other rank can need this one's input again. Usually a netfold
 * barrier behind the operation shows that, and it advances in the background: it ends once every
 * rank has the result.
 *
 * netfold may fail instead, and not for all ranks at the same point. So each rank also votes, in a
 * non-blocking allreduce of MPI's, on whether it has the result. Only ranks whose barrier has
 * failed depend on the outcome. If it is no, then no barrier has ended, and MPI does the call
 * again. */
#include "requests.h"

#include "base/log.h"
#include "layout.h"
#include "stats.h"
#include "world.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

enum stage {
    RUNNING,   /* netfold is carrying the call. */
    VOTING,    /* The outcome on the other ranks is still unknown. */
    REPEATING, /* MPI is doing the call again. */
    COMPLETE,  /* The vote and the barrier may still be running. */
};

struct operation {
    netfold_request *request; /* This is NULL once the operation has ended. */
    bool succeeded;
};

struct record {
    struct nf_call call; /* Its input is `backup`, if there is one. */
    struct nf_group *group;
    uint64_t number; /* Its sequence number in the group, from 0. */
    enum stage stage;
    void *backup;    /* A copy of the input of a call that folds in place. */
    char *packed;    /* The result of an allgather whose datatype is not plain. */
    bool owns_types; /* Those of `call` are copies, because the program may free its own at once. */
    MPI_Request handle;
    int *error; /* The error code for the program. The request's handle owns it. */
    struct operation collective;
    struct operation barrier;
    int all_have_result;
    MPI_Request vote;
    MPI_Request repeat;
    struct record *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct record *records; /* The oldest is first. */
static struct record **records_end = &records;
static atomic_uint record_count;

/* ---- The handle ---- */

static int describe(void *error, MPI_Status *status)
{
    status->MPI_SOURCE = MPI_ANY_SOURCE;
    status->MPI_TAG = MPI_ANY_TAG;
    status->MPI_ERROR = *(int *)error;
    PMPI_Status_set_cancelled(status, 0);
    PMPI_Status_set_elements(status, MPI_BYTE, 0);
    return *(int *)error;
}

static int release(void *error)
{
    free(error);
    return MPI_SUCCESS;
}

static int refuse_to_cancel(void *unused, int complete)
{
    (void)unused;
    (void)complete;
    return MPI_ERR_REQUEST;
}

static void complete(struct record *record, int error)
{
    *record->error = error;
    PMPI_Grequest_complete(record->handle);
    free(record->backup);
    free(record->packed);
    record->backup = record->packed = NULL;
    record->stage = COMPLETE;
}

/* ---- Stages ---- */

static bool has_ended(struct operation *operation)
{
    int done = 0;

    if (operation->request) {
        netfold_status status = netfold_test(operation->request, &done);

        operation->succeeded = done && status == NETFOLD_OK;
        operation->request = done || status != NETFOLD_OK ? NULL : operation->request;
    }
    return !operation->request;
}

static bool mpi_has_ended(MPI_Request *request, int *error)
{
    int done = 0;

    *error = nf_real.Test(request, &done, MPI_STATUS_IGNORE);
    return done || *error != MPI_SUCCESS;
}

static void repeat(struct record *record)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    struct nf_call call = record->call;

    if (record->group->rank == 0 && !atomic_flag_test_and_set(&warned))
        nf_log("warning: MPI takes over an MPI_%s that netfold could not finish",
               nf_call_name(call.kind));
    call.comm = record->group->copy;
    call.request = &record->repeat;
    record->stage = REPEATING;
    int error = nf_call_by_mpi(&call);
    if (error != MPI_SUCCESS)
        complete(record, error);
}

static int unpack(const struct record *record)
{
    bool ok =
        !record->packed || nf_call_unpack_allgather(&record->call, record->group, record->packed);

    return ok ? MPI_SUCCESS : MPI_ERR_TYPE;
}

/* A rank that lacks the result knows the vote's outcome already. */
static void settle(struct record *record)
{
    int error = MPI_SUCCESS;
    bool confirmed = has_ended(&record->barrier) && record->barrier.succeeded;

    if (record->collective.succeeded && !confirmed && !mpi_has_ended(&record->vote, &error))
        return;
    record->group->settled++;
    if (record->collective.succeeded && (confirmed || record->all_have_result))
        complete(record, error == MPI_SUCCESS ? unpack(record) : error);
    else
        repeat(record);
}

/* All ranks must start their votes and repeats in one order, so a record waits for those before. */
static void advance(struct record *record)
{
    const struct nf_group *group = record->group;
    int error = MPI_SUCCESS;

    if (record->stage == RUNNING && record->number == group->settled &&
        has_ended(&record->collective)) {
        record->all_have_result = record->collective.succeeded;
        nf_real.Iallreduce(MPI_IN_PLACE, &record->all_have_result, 1, MPI_INT, MPI_LAND,
                           group->copy, &record->vote);
        record->stage = VOTING;
    }
    if (record->stage == VOTING)
        settle(record);
    if (record->stage == REPEATING && mpi_has_ended(&record->repeat, &error))
        complete(record, error);
}

static bool has_nothing_running(struct record *record)
{
    int ignored = MPI_SUCCESS;

    return record->stage == COMPLETE && mpi_has_ended(&record->vote, &ignored) &&
           has_ended(&record->barrier);
}

/* ---- Datatypes ---- */

static bool has_send_type(const struct nf_call *call)
{
    return nf_call_gathers(call) && call->send != MPI_IN_PLACE;
}

static void keep_types(struct record *record)
{
    struct nf_call *call = &record->call;

    record->owns_types = nf_call_uses_plugin(call) || nf_call_gathers(call);
    if (record->owns_types)
        PMPI_Type_dup(call->type, &call->type);
    if (has_send_type(call))
        PMPI_Type_dup(call->send_type, &call->send_type);
}

static void free_types(struct record *record)
{
    if (record->owns_types)
        PMPI_Type_free(&record->call.type);
    if (has_send_type(&record->call))
        PMPI_Type_free(&record->call.send_type);
}

/* ---- All requests ---- */

static void drop(struct record **link)
{
    struct record *record = *link;

    *link = record->next;
    records_end = *link ? records_end : link;
    record_count--;
    free_types(record);
    nf_group_release(record->group);
    free(record);
}

bool nf_requests_advance(void)
{
    bool incomplete = false;

    if (record_count == 0)
        return false;
    if (pthread_mutex_trylock(&lock) != 0)
        return true; /* Another thread is advancing, or MPI has re-entered the adapter. */
    for (struct record **link = &records; *link;) {
        advance(*link);
        incomplete |= (*link)->stage != COMPLETE;
        if (has_nothing_running(*link))
            drop(link);
        else
            link = &(*link)->next;
    }
    pthread_mutex_unlock(&lock);
    return incomplete;
}

/* ---- Starting and ending ---- */

/* These two return why they have failed, or NULL. */
static const char *start_fold(struct record *record)
{
    struct nf_call *call = &record->call;
    uint64_t size = nf_group_vector_size(record->group, call);

    if (nf_call_is_in_place(call) && size > 0) {
        record->backup = malloc(size);
        if (!record->backup)
            return "out of memory";
        call->send = memcpy(record->backup, call->receive, size);
    }
    netfold_status status =
        nf_call_start_fold(call, record->group, nf_call_input(call), call->receive,
                           (uint64_t)call->count, &record->collective.request);
    return status == NETFOLD_OK ? NULL : netfold_last_error();
}

/* An allgather leaves its input as it is, even in place. */
static const char *start_allgather(struct record *record)
{
    const struct nf_call *call = &record->call;

    if (call->size > 0 && !nf_layout_is_plain(call->type)) {
        record->packed = malloc(nf_group_vector_size(record->group, call));
        if (!record->packed)
            return "out of memory";
    }
    bool ok = nf_call_start_allgather(call, record->group,
                                      record->packed ? record->packed : call->receive,
                                      &record->collective.request);
    return ok ? NULL : "MPI refused a datatype";
}

/* If this rank cannot start, netfold fails on all, so that all come to the vote. */
static void start_in_netfold(struct record *record)
{
    netfold_comm *netfold = record->group->netfold;
    const char *fault =
        nf_call_gathers(&record->call) ? start_allgather(record) : start_fold(record);

    if (!fault && netfold_ibarrier(netfold, &record->barrier.request) != NETFOLD_OK)
        fault = netfold_last_error();
    if (fault)
        netfold_comm_abort(netfold, fault);
}

int nf_requests_start(const struct nf_call *call, struct nf_group *group)
{
    struct record *record = malloc(sizeof *record);
    int *error = calloc(1, sizeof *error);
    int result = record && error ? PMPI_Grequest_start(describe, release, refuse_to_cancel, error,
                                                       call->request)
                                 : MPI_ERR_NO_MEM;

    if (result != MPI_SUCCESS) {
        free(record);
        free(error);
        return nf_world_raise(call->comm, result);
    }
    *record = (struct record){*call,
                              group,
                              .handle = *call->request,
                              .error = error,
                              .vote = MPI_REQUEST_NULL,
                              .repeat = MPI_REQUEST_NULL};
    start_in_netfold(record);
    keep_types(record);
    nf_group_hold(group);
    pthread_mutex_lock(&lock);
    record->number = group->started++;
    *records_end = record;
    records_end = &record->next;
    record_count++;
    pthread_mutex_unlock(&lock);
    nf_requests_advance();
    return MPI_SUCCESS;
}

void nf_requests_detach(const struct nf_group *group)
{
    pthread_mutex_lock(&lock);
    for (struct record *record = records; record; record = record->next) {
        while (record->group == group &&
               !(has_ended(&record->collective) && has_ended(&record->barrier)))
            sched_yield();
    }
    pthread_mutex_unlock(&lock);
}

/* Whether any record of the group is in the state that `complete` asks for. A NULL group means all
 * groups. */
static bool any_record(const struct nf_group *group, bool complete)
{
    pthread_mutex_lock(&lock);
    const struct record *record = records;
    while (record && ((group && record->group != group) || (record->stage == COMPLETE) != complete))
        record = record->next;
    pthread_mutex_unlock(&lock);
    return record != NULL;
}

void nf_requests_finish(const struct nf_group *group)
{
    while (nf_requests_advance() && any_record(group, false)) {
        nf_world_progress();
        sched_yield();
    }
}

/* A request that the program never waited for is abandoned, as MPI would abandon its own. */
void nf_requests_close(void)
{
    for (nf_requests_advance(); any_record(NULL, true); nf_requests_advance())
        sched_yield();
    record_count = 0;
}
