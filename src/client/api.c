/* The public functions: they check their arguments, take the lock, and keep the last error. */
#include "client/join.h"
#include "client/lifetime.h"
#include "client/progress.h"
#include "reduce/types.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define BYTES_MAX (UINT64_C(1) << 56)

static _Thread_local struct nf_error last_error;

static netfold_status fail(const struct nf_error *error)
{
    last_error = *error;
    return error->status;
}

static netfold_status refuse_null(const char *name)
{
    nf_error_set(&last_error, NETFOLD_ERR_INVALID, "%s is NULL", name);
    return NETFOLD_ERR_INVALID;
}

/* On failure the error is set, and the lock is not held. */
static bool lock(netfold_comm *comm)
{
    if (!comm)
        return nf_fail(&last_error, NETFOLD_ERR_INVALID, "the communicator is NULL");
    if (comm->inherited)
        return nf_fail(&last_error, NETFOLD_ERR_INVALID,
                       "the communicator belongs to the process that forked this one");
    pthread_mutex_lock(&comm->lock);
    return true;
}

static netfold_status unlock(netfold_comm *comm, netfold_status status)
{
    pthread_mutex_unlock(&comm->lock);
    return status;
}

const char *netfold_version(void)
{
    return NF_VERSION;
}

const char *netfold_last_error(void)
{
    return last_error.message;
}

/* ---- Communicators ---- */

static netfold_status create(const struct nf_identity *identity, struct nf_exchange exchange,
                             netfold_comm **comm)
{
    struct nf_error error;

    *comm = nf_join(identity, exchange, &error);
    if (!*comm)
        return fail(&error);
    nf_lifetime_begin(*comm);
    return NETFOLD_OK;
}

netfold_status netfold_comm_create(netfold_comm **comm)
{
    struct nf_identity identity;
    struct nf_error error;

    if (!comm)
        return refuse_null("the place for the communicator");
    *comm = NULL;
    if (!nf_identity_read(&identity, &error))
        return fail(&error);
    return create(&identity, (struct nf_exchange){0}, comm);
}

netfold_status netfold_comm_create_with(int rank, int size, netfold_exchange_fn exchange,
                                        void *context, netfold_comm **comm)
{
    if (!comm)
        return refuse_null("the place for the communicator");
    *comm = NULL;
    if (!exchange)
        return refuse_null("the exchange function");
    if (size < 1 || size > NF_RANKS_MAX || rank < 0 || rank >= size) {
        nf_error_set(&last_error, NETFOLD_ERR_INVALID,
                     "there is no rank %d in a job of size %d; sizes go from 1 to %d", rank, size,
                     NF_RANKS_MAX);
        return NETFOLD_ERR_INVALID;
    }
    struct nf_identity identity = {.rank = (uint32_t)rank, .size = (uint32_t)size};
    return create(&identity, (struct nf_exchange){exchange, context}, comm);
}

void netfold_comm_destroy(netfold_comm *comm)
{
    if (comm)
        nf_lifetime_end(comm);
}

int netfold_comm_rank(const netfold_comm *comm)
{
    return comm ? (int)comm->rank : -1;
}

int netfold_comm_size(const netfold_comm *comm)
{
    return comm ? (int)comm->size : -1;
}

static const uint64_t *find_counter(const struct nf_counters *counters, const char *name)
{
    const struct {
        const char *name;
        const uint64_t *value;
    } table[] = {
#define X(field, help) {#field, &counters->field},
        NF_NODE_COUNTERS(X) NF_RANK_COUNTERS(X)
#undef X
    };

    for (size_t i = 0; i < NF_LENGTH(table); i++) {
        if (strcmp(table[i].name, name) == 0)
            return table[i].value;
    }
    nf_error_set(&last_error, NETFOLD_ERR_INVALID, "there is no counter '%.64s'", name);
    return NULL;
}

netfold_status netfold_comm_counter(netfold_comm *comm, const char *name, uint64_t *value)
{
    if (!name || !value)
        return refuse_null("the counter's name or place");
    if (!lock(comm))
        return NETFOLD_ERR_INVALID;
    const uint64_t *counter = find_counter(nf_rank_counters(comm->core), name);
    if (counter)
        *value = *counter;
    return unlock(comm, counter ? NETFOLD_OK : NETFOLD_ERR_INVALID);
}

/* ---- Operations ---- */

static bool check(const struct nf_operation *operation, struct nf_error *error)
{
    uintptr_t input = (uintptr_t)operation->input;
    uintptr_t output = (uintptr_t)operation->output;

    if ((unsigned)operation->type >= NF_TYPE_COUNT)
        return nf_fail(error, NETFOLD_ERR_INVALID, "there is no type %d", operation->type);
    if ((unsigned)operation->op >= NF_OP_COUNT)
        return nf_fail(error, NETFOLD_ERR_INVALID, "there is no operator %d", operation->op);
    if (!nf_op_applies(operation->op, operation->type))
        return nf_fail(error, NETFOLD_ERR_INVALID, "%s does not apply to %s",
                       nf_op_name(operation->op), nf_type_name(operation->type));
    if (operation->count > BYTES_MAX / nf_type_size(operation->type))
        return nf_fail(error, NETFOLD_ERR_INVALID, "a count of %" PRIu64 " is over 2^56 bytes",
                       operation->count);
    if (operation->count > 0 && (!input || !output))
        return nf_fail(error, NETFOLD_ERR_INVALID, "the %s is NULL", input ? "output" : "input");
    uint64_t distance = nf_max(input, output) - nf_min(input, output);
    if (distance > 0 && distance < operation->count * nf_type_size(operation->type))
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "the input and output overlap, but are not equal");
    return true;
}

/* With the lock. */
static netfold_status refuse(netfold_comm *comm)
{
    nf_rank_skip(comm->core);
    return unlock(comm, last_error.status);
}

/* With the lock. */
static netfold_status outcome(const netfold_comm *comm, const struct nf_operation *operation)
{
    return operation->state == NF_SUCCEEDED ? NETFOLD_OK : fail(nf_progress_error(comm));
}

netfold_status netfold_allreduce(netfold_comm *comm, const void *input, void *output,
                                 uint64_t count, netfold_type type, netfold_op op)
{
    struct nf_operation operation = {
        .input = input, .output = output, .count = count, .type = type, .op = op};

    if (!lock(comm))
        return NETFOLD_ERR_INVALID;
    if (!check(&operation, &last_error))
        return refuse(comm);
    nf_progress_run(comm, &operation);
    return unlock(comm, outcome(comm, &operation));
}

netfold_status netfold_iallreduce(netfold_comm *comm, const void *input, void *output,
                                  uint64_t count, netfold_type type, netfold_op op,
                                  netfold_request **request)
{
    struct nf_operation operation = {
        .input = input, .output = output, .count = count, .type = type, .op = op};

    if (request)
        *request = NULL;
    if (!lock(comm))
        return NETFOLD_ERR_INVALID;
    if (!request)
        refuse_null("the place for the request");
    if (!request || !check(&operation, &last_error))
        return refuse(comm);
    netfold_request *made = malloc(sizeof *made);
    if (!made) {
        (void)nf_fail_memory(&last_error);
        return refuse(comm);
    }
    *made = (netfold_request){.operation = operation, .comm = comm, .next = comm->requests};
    if (made->next)
        made->next->previous = made;
    *request = comm->requests = made;
    nf_progress_start(comm, &made->operation);
    return unlock(comm, NETFOLD_OK);
}

/* With the lock, which it releases. */
static netfold_status end_request(netfold_request *request)
{
    netfold_comm *comm = request->comm;
    netfold_status status = outcome(comm, &request->operation);

    *(request->previous ? &request->previous->next : &comm->requests) = request->next;
    if (request->next)
        request->next->previous = request->previous;
    free(request);
    return unlock(comm, status);
}

netfold_status netfold_wait(netfold_request *request)
{
    if (!request)
        return refuse_null("the request");
    if (!lock(request->comm))
        return NETFOLD_ERR_INVALID;
    nf_progress_wait(request->comm, &request->operation);
    return end_request(request);
}

netfold_status netfold_test(netfold_request *request, int *done)
{
    if (!request || !done)
        return refuse_null("the request or the place for its state");
    *done = 0;
    if (!lock(request->comm))
        return NETFOLD_ERR_INVALID;
    if (request->operation.state == NF_RUNNING)
        nf_progress_poll(request->comm);
    *done = request->operation.state != NF_RUNNING;
    return *done ? end_request(request) : unlock(request->comm, NETFOLD_OK);
}
