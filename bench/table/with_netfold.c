/* The table's calls through netfold's C API. */
#include "rank.h"

static netfold_comm *comm;

static void check(netfold_status status)
{
    if (status != NETFOLD_OK)
        rank_fail(netfold_last_error());
}

void team_join(const char *variant, int *rank, int *ranks)
{
    (void)variant;
    check(netfold_comm_create(&comm));
    *rank = netfold_comm_rank(comm);
    *ranks = netfold_comm_size(comm);
}

void team_prepare(const struct order *order)
{
    (void)order;
}

void team_restore(const struct order *order)
{
    (void)order;
}

static netfold_status call(const struct order *order, void *input, void *output)
{
    netfold_type type = (netfold_type)order->type;
    netfold_op op = (netfold_op)order->op;

    switch (order->collective) {
    case CALL_ALLREDUCE:
        return netfold_allreduce(comm, input, output, order->count, type, op);
    case CALL_REDUCE:
        return netfold_reduce(comm, input, output, order->count, type, op, (int)order->root);
    case CALL_BROADCAST:
        return netfold_broadcast(comm, output, order->size, (int)order->root);
    case CALL_ALLGATHER:
        return netfold_allgather(comm, input, output, order->size);
    case CALL_REDUCE_SCATTER:
        return netfold_reduce_scatter(comm, input, output, order->count, type, op);
    default:
        return netfold_barrier(comm);
    }
}

void team_call(const struct order *order, void *input, void *output)
{
    check(call(order, input, output));
}

void team_barrier(void)
{
    check(netfold_barrier(comm));
}
