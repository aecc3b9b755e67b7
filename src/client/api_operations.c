/* The public functions that start operations and wait for them. */
#include "base/clock.h"
#include "client/api.h"
#include "client/progress.h"
#include "reduce/types.h"

#include <inttypes.h>
#include <stdlib.h>

#define BYTES_MAX (UINT64_C(1) << 56)
#define SECONDS_MAX 1e9

/* ---- Checking ---- */

static bool check_buffers(const struct nf_operation *operation, struct nf_error *error)
{
    uintptr_t input = (uintptr_t)operation->input;
    uintptr_t output = (uintptr_t)operation->output;
    struct nf_span read = {input, input + nf_span_size(operation->gives)};
    struct nf_span written = {output, output + nf_span_size(operation->takes)};
    bool in_place = input - operation->gives.first == output - operation->takes.first;

    if (!input && nf_span_size(read) > 0)
        return nf_fail(error, NETFOLD_ERR_INVALID, "the input is NULL");
    if (!output && nf_span_size(written) > 0)
        return nf_fail(error, NETFOLD_ERR_INVALID, "the output is NULL");
    if (!in_place && nf_span_size(nf_span_meet(read, written)) > 0)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "the input and output overlap, but are not in place");
    return true;
}

static bool check(const netfold_comm *comm, struct nf_operation *operation, struct nf_error *error)
{
    if ((unsigned)operation->type >= NF_TYPE_COUNT)
        return nf_fail(error, NETFOLD_ERR_INVALID, "there is no type %d", operation->type);
    if ((unsigned)operation->op >= NF_OP_COUNT)
        return nf_fail(error, NETFOLD_ERR_INVALID, "there is no operator %d", operation->op);
    if (!nf_op_applies(operation->op, operation->type))
        return nf_fail(error, NETFOLD_ERR_INVALID, "%s does not apply to %s",
                       nf_op_name(operation->op), nf_type_name(operation->type));
    if (operation->root >= comm->size)
        return nf_fail(error, NETFOLD_ERR_INVALID, "there is no root %d among %u ranks",
                       (int)operation->root, comm->size);
    if (operation->count >
        BYTES_MAX / nf_type_size(operation->type) / nf_operation_segments(operation, comm->size))
        return nf_fail(error, NETFOLD_ERR_INVALID, "a count of %" PRIu64 " is over 2^56 bytes",
                       operation->count);
    nf_operation_lay_out(operation, comm->rank, comm->size);
    return check_buffers(operation, error);
}

/* ---- Starting ---- */

/* With the lock, which it releases. */
static netfold_status refuse(netfold_comm *comm, netfold_status status)
{
    nf_rank_skip(comm->core);
    return nf_api_unlock(comm, status);
}

/* With the lock. */
static netfold_status outcome(const netfold_comm *comm, const struct nf_operation *operation)
{
    return operation->state == NF_SUCCEEDED ? NETFOLD_OK : nf_api_fail(nf_progress_error(comm));
}

static netfold_status run(netfold_comm *comm, struct nf_operation operation)
{
    struct nf_error error;

    if (!nf_api_lock(comm))
        return NETFOLD_ERR_INVALID;
    if (!check(comm, &operation, &error))
        return refuse(comm, nf_api_fail(&error));
    nf_progress_run(comm, &operation);
    return nf_api_unlock(comm, outcome(comm, &operation));
}

static netfold_status start(netfold_comm *comm, struct nf_operation operation,
                            netfold_request **request)
{
    struct nf_error error;

    if (request)
        *request = NULL;
    if (!nf_api_lock(comm))
        return NETFOLD_ERR_INVALID;
    if (!request)
        return refuse(comm, nf_api_refuse_null("the place for the request"));
    if (!check(comm, &operation, &error))
        return refuse(comm, nf_api_fail(&error));
    netfold_request *made = malloc(sizeof *made);
    if (!made) {
        (void)nf_fail_memory(&error);
        return refuse(comm, nf_api_fail(&error));
    }
    *made = (netfold_request){.operation = operation, .comm = comm, .next = comm->requests};
    if (made->next)
        made->next->previous = made;
    *request = comm->requests = made;
    nf_progress_start(comm, &made->operation);
    return nf_api_unlock(comm, NETFOLD_OK);
}

static struct nf_operation folding(enum nf_collective collective, const void *input, void *output,
                                   uint64_t count, netfold_type type, netfold_op op, int root)
{
    return (struct nf_operation){input, output, count, type, op, collective, (uint32_t)root};
}

static struct nf_operation copying(enum nf_collective collective, const void *input, void *output,
                                   uint64_t size, int root)
{
    return folding(collective, input, output, size, NETFOLD_UINT8, NETFOLD_BOR, root);
}

netfold_status netfold_allreduce(netfold_comm *comm, const void *input, void *output,
                                 uint64_t count, netfold_type type, netfold_op op)
{
    return run(comm, folding(NF_ALLREDUCE, input, output, count, type, op, 0));
}

netfold_status netfold_iallreduce(netfold_comm *comm, const void *input, void *output,
                                  uint64_t count, netfold_type type, netfold_op op,
                                  netfold_request **request)
{
    return start(comm, folding(NF_ALLREDUCE, input, output, count, type, op, 0), request);
}

netfold_status netfold_reduce(netfold_comm *comm, const void *input, void *output, uint64_t count,
                              netfold_type type, netfold_op op, int root)
{
    return run(comm, folding(NF_REDUCE, input, output, count, type, op, root));
}

netfold_status netfold_ireduce(netfold_comm *comm, const void *input, void *output, uint64_t count,
                               netfold_type type, netfold_op op, int root,
                               netfold_request **request)
{
    return start(comm, folding(NF_REDUCE, input, output, count, type, op, root), request);
}

netfold_status netfold_reduce_scatter(netfold_comm *comm, const void *input, void *output,
                                      uint64_t count, netfold_type type, netfold_op op)
{
    return run(comm, folding(NF_REDUCE_SCATTER, input, output, count, type, op, 0));
}

netfold_status netfold_ireduce_scatter(netfold_comm *comm, const void *input, void *output,
                                       uint64_t count, netfold_type type, netfold_op op,
                                       netfold_request **request)
{
    return start(comm, folding(NF_REDUCE_SCATTER, input, output, count, type, op, 0), request);
}

netfold_status netfold_allgather(netfold_comm *comm, const void *input, void *output, uint64_t size)
{
    return run(comm, copying(NF_ALLGATHER, input, output, size, 0));
}

netfold_status netfold_iallgather(netfold_comm *comm, const void *input, void *output,
                                  uint64_t size, netfold_request **request)
{
    return start(comm, copying(NF_ALLGATHER, input, output, size, 0), request);
}

netfold_status netfold_broadcast(netfold_comm *comm, void *buffer, uint64_t size, int root)
{
    return run(comm, copying(NF_BROADCAST, buffer, buffer, size, root));
}

netfold_status netfold_ibroadcast(netfold_comm *comm, void *buffer, uint64_t size, int root,
                                  netfold_request **request)
{
    return start(comm, copying(NF_BROADCAST, buffer, buffer, size, root), request);
}

netfold_status netfold_barrier(netfold_comm *comm)
{
    return run(comm, copying(NF_BARRIER, NULL, NULL, 0, 0));
}

netfold_status netfold_ibarrier(netfold_comm *comm, netfold_request **request)
{
    return start(comm, copying(NF_BARRIER, NULL, NULL, 0, 0), request);
}

/* ---- Waiting ---- */

static netfold_status await(netfold_request *request, nf_time until, int *done)
{
    if (!request || !done)
        return nf_api_refuse_null(request ? "the place for the request's state" : "the request");
    netfold_comm *comm = request->comm;
    *done = 0;
    if (!nf_api_lock(comm))
        return NETFOLD_ERR_INVALID;
    nf_progress_wait(comm, &request->operation, until);
    if (request->operation.state == NF_RUNNING)
        return nf_api_unlock(comm, NETFOLD_OK);

    netfold_status status = outcome(comm, &request->operation);
    *(request->previous ? &request->previous->next : &comm->requests) = request->next;
    if (request->next)
        request->next->previous = request->previous;
    free(request);
    *done = 1;
    return nf_api_unlock(comm, status);
}

netfold_status netfold_wait(netfold_request *request)
{
    int done = 0;

    return await(request, NF_NEVER, &done);
}

netfold_status netfold_wait_for(netfold_request *request, double seconds, int *done)
{
    nf_time until = seconds > SECONDS_MAX ? NF_NEVER : 0;

    if (seconds > 0 && seconds <= SECONDS_MAX)
        until = nf_now() + (nf_time)(seconds * (double)NF_SECOND);
    return await(request, until, done);
}

netfold_status netfold_test(netfold_request *request, int *done)
{
    return await(request, 0, done);
}
