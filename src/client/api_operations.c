/* The public functions that start operations and wait for them. */
#include "base/clock.h"
#include "client/api.h"
#include "client/arguments.h"
#include "client/plugins.h"

#include <stdlib.h>

#define SECONDS_MAX 1e9

/* ---- Starting ---- */

netfold_status netfold_comm_set_shape(netfold_comm *comm, uint64_t shape)
{
    if (!nf_api_lock(comm))
        return NETFOLD_ERR_INVALID;
    nf_requests_set_shape(comm->requests, shape);
    return nf_api_unlock(comm, NETFOLD_OK);
}

uint64_t nf_api_take_shape(netfold_comm *comm)
{
    return nf_requests_take_shape(comm->requests);
}

/* With the lock, which it releases. */
static netfold_status refuse(netfold_comm *comm, netfold_status status)
{
    nf_api_take_shape(comm);
    nf_rank_skip(nf_data_job_datapath(comm->data)->core);
    return nf_api_unlock(comm, status);
}

netfold_status nf_api_refuse(netfold_comm *comm, const struct nf_error *error)
{
    return nf_api_lock(comm) ? refuse(comm, nf_api_fail(error)) : NETFOLD_ERR_INVALID;
}

/* With the lock. */
static netfold_status outcome(const netfold_comm *comm, const struct nf_operation *operation)
{
    if (operation->state == NF_REFUSED)
        return nf_api_fail(&operation->sparse->error);
    return operation->state == NF_SUCCEEDED ? NETFOLD_OK : nf_api_fail_with_job(comm);
}

netfold_status nf_api_run(netfold_comm *comm, struct nf_operation operation)
{
    struct nf_error error;

    if (!nf_api_lock(comm))
        return NETFOLD_ERR_INVALID;
    if (!nf_arguments_check(comm, &operation, &error))
        return refuse(comm, nf_api_fail(&error));
    operation.salt += nf_api_take_shape(comm);
    nf_plugins_announce(comm, operation.op);
    nf_data_job_run(comm->data, &operation);
    return nf_api_unlock(comm, outcome(comm, &operation));
}

static netfold_request *make_request(netfold_comm *comm, netfold_request *const *place,
                                     struct nf_error *error)
{
    netfold_request *request = place ? calloc(1, sizeof *request) : NULL;

    if (request)
        request->comm = comm;
    else if (place)
        (void)nf_fail_memory(error);
    else
        nf_error_set(error, NETFOLD_ERR_INVALID, "the place for the request is NULL");
    return request;
}

/* With the lock, which it releases. Takes the request, which is ready unless there is an `error`.
 */
static netfold_status launch(netfold_comm *comm, netfold_request *made,
                             const struct nf_error *error, netfold_request **request)
{
    if (error) {
        nf_request_free(made);
        return refuse(comm, nf_api_fail(error));
    }
    nf_requests_add(comm->requests, made);
    *request = made;
    made->operation.salt += nf_api_take_shape(comm);
    nf_plugins_announce(comm, made->operation.op);
    nf_data_job_start(comm->data, &made->operation);
    return nf_api_unlock(comm, NETFOLD_OK);
}

netfold_status nf_api_start(netfold_comm *comm, struct nf_operation operation,
                            netfold_request **request)
{
    struct nf_error error;

    if (request)
        *request = NULL;
    if (!nf_api_lock(comm))
        return NETFOLD_ERR_INVALID;
    netfold_request *made = make_request(comm, request, &error);
    if (made)
        made->operation = operation;
    bool ok = made && nf_arguments_check(comm, &made->operation, &error);
    return launch(comm, made, ok ? NULL : &error, request);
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
    return nf_api_run(comm, folding(NF_ALLREDUCE, input, output, count, type, op, 0));
}

netfold_status netfold_iallreduce(netfold_comm *comm, const void *input, void *output,
                                  uint64_t count, netfold_type type, netfold_op op,
                                  netfold_request **request)
{
    return nf_api_start(comm, folding(NF_ALLREDUCE, input, output, count, type, op, 0), request);
}

netfold_status netfold_reduce(netfold_comm *comm, const void *input, void *output, uint64_t count,
                              netfold_type type, netfold_op op, int root)
{
    return nf_api_run(comm, folding(NF_REDUCE, input, output, count, type, op, root));
}

netfold_status netfold_ireduce(netfold_comm *comm, const void *input, void *output, uint64_t count,
                               netfold_type type, netfold_op op, int root,
                               netfold_request **request)
{
    return nf_api_start(comm, folding(NF_REDUCE, input, output, count, type, op, root), request);
}

netfold_status netfold_reduce_scatter(netfold_comm *comm, const void *input, void *output,
                                      uint64_t count, netfold_type type, netfold_op op)
{
    return nf_api_run(comm, folding(NF_REDUCE_SCATTER, input, output, count, type, op, 0));
}

netfold_status netfold_ireduce_scatter(netfold_comm *comm, const void *input, void *output,
                                       uint64_t count, netfold_type type, netfold_op op,
                                       netfold_request **request)
{
    return nf_api_start(comm, folding(NF_REDUCE_SCATTER, input, output, count, type, op, 0),
                        request);
}

netfold_status netfold_allgather(netfold_comm *comm, const void *input, void *output, uint64_t size)
{
    return nf_api_run(comm, copying(NF_ALLGATHER, input, output, size, 0));
}

netfold_status netfold_iallgather(netfold_comm *comm, const void *input, void *output,
                                  uint64_t size, netfold_request **request)
{
    return nf_api_start(comm, copying(NF_ALLGATHER, input, output, size, 0), request);
}

netfold_status netfold_broadcast(netfold_comm *comm, void *buffer, uint64_t size, int root)
{
    return nf_api_run(comm, copying(NF_BROADCAST, buffer, buffer, size, root));
}

netfold_status netfold_ibroadcast(netfold_comm *comm, void *buffer, uint64_t size, int root,
                                  netfold_request **request)
{
    return nf_api_start(comm, copying(NF_BROADCAST, buffer, buffer, size, root), request);
}

netfold_status netfold_barrier(netfold_comm *comm)
{
    return nf_api_run(comm, copying(NF_BARRIER, NULL, NULL, 0, 0));
}

netfold_status netfold_ibarrier(netfold_comm *comm, netfold_request **request)
{
    return nf_api_start(comm, copying(NF_BARRIER, NULL, NULL, 0, 0), request);
}

static bool prepare_sparse(netfold_request *request, struct nf_error *error)
{
    const netfold_comm *comm = request->comm;

    return nf_arguments_check_sparse(&request->sparse, error) &&
           (nf_sparse_begin(&request->operation, &request->sparse, comm->template, comm->rank) ||
            nf_fail_memory(error));
}

netfold_status netfold_isparse_allreduce(netfold_comm *comm, const uint64_t *indices,
                                         const void *values, uint64_t count, uint64_t length,
                                         uint64_t width, netfold_type type, netfold_op op,
                                         netfold_sparse *result, netfold_request **request)
{
    struct nf_error error;

    if (request)
        *request = NULL;
    if (!nf_api_lock(comm))
        return NETFOLD_ERR_INVALID;
    nf_api_unlock(comm, NETFOLD_OK); /* Sorting takes a while, and packets must go on. */

    netfold_request *made = make_request(comm, request, &error);
    if (made)
        made->sparse =
            (struct nf_sparse){{indices, values, count, width, type}, length, op, result};
    bool ok = made && prepare_sparse(made, &error);
    nf_api_lock(comm);
    return launch(comm, made, ok ? NULL : &error, request);
}

netfold_status netfold_sparse_allreduce(netfold_comm *comm, const uint64_t *indices,
                                        const void *values, uint64_t count, uint64_t length,
                                        uint64_t width, netfold_type type, netfold_op op,
                                        netfold_sparse *result)
{
    netfold_request *request = NULL;
    netfold_status status = netfold_isparse_allreduce(comm, indices, values, count, length, width,
                                                      type, op, result, &request);

    return status == NETFOLD_OK ? netfold_wait(request) : status;
}

void netfold_sparse_free(netfold_sparse *result)
{
    if (!result)
        return;
    free(result->indices);
    free(result->values);
    *result = (netfold_sparse){0};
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
    nf_data_job_wait(comm->data, &request->operation, until);
    if (request->operation.state == NF_RUNNING)
        return nf_api_unlock(comm, NETFOLD_OK);

    netfold_status status = outcome(comm, &request->operation);
    nf_request_free(request);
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
