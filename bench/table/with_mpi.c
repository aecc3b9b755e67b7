/* The table's calls through MPI. It is an ordinary program, which runs with or without the shim. */
#include "rank.h"

#include <mpi.h>
#include <stdbool.h>

#define COMMUNICATORS_MAX 128
#define CONTROL_SIZE_MAX 4096

static int own_rank;
static MPI_Comm comm;
static MPI_Datatype type;
static MPI_Op op;
static char usual_value[CONTROL_SIZE_MAX];

void team_join(const char *variant, int *rank, int *ranks)
{
    int provided = 0;

    (void)variant;
    MPI_Init(NULL, NULL);
    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, rank);
    MPI_Comm_size(MPI_COMM_WORLD, ranks);
    own_rank = *rank;
    /* An MPI connects two ranks at their first message, which no sample should pay for. */
    for (int step = 1; step < *ranks; step++)
        MPI_Sendrecv_replace(&provided, 1, MPI_INT, (*rank + step) % *ranks, 0,
                             (*rank + *ranks - step) % *ranks, 0, MPI_COMM_WORLD,
                             MPI_STATUS_IGNORE);
}

/* `previous` may be NULL. */
static void write_control(const char *name, const void *value, void *previous)
{
    MPI_T_cvar_handle handle;
    int index = 0;
    int count = 0;

    if (MPI_T_cvar_get_index(name, &index) ||
        MPI_T_cvar_handle_alloc(index, NULL, &handle, &count) ||
        (previous && MPI_T_cvar_read(handle, previous)) || MPI_T_cvar_write(handle, value))
        rank_fail("this MPI cannot switch to that algorithm");
    MPI_T_cvar_handle_free(&handle);
}

static MPI_Comm communicator(uint64_t number)
{
    static MPI_Comm copies[COMMUNICATORS_MAX];
    static bool made[COMMUNICATORS_MAX];

    if (number == 0)
        return MPI_COMM_WORLD;
    if (number >= COMMUNICATORS_MAX)
        rank_fail("there are too many algorithms");
    if (!made[number])
        MPI_Comm_dup(MPI_COMM_WORLD, &copies[number]);
    made[number] = true;
    return copies[number];
}

void team_prepare(const struct order *order)
{
    const MPI_Datatype types[] = {
        [NETFOLD_UINT8] = MPI_UINT8_T,  [NETFOLD_INT32] = MPI_INT32_T,
        [NETFOLD_INT64] = MPI_INT64_T,  [NETFOLD_FLOAT32] = MPI_FLOAT,
        [NETFOLD_FLOAT64] = MPI_DOUBLE,
    };

    if (order->control[0])
        write_control(order->control, order->value, usual_value);
    comm = communicator(order->communicator);
    type = types[order->type];
    op = order->op == NETFOLD_MAX ? MPI_MAX : MPI_SUM;
}

void team_restore(const struct order *order)
{
    if (order->control[0])
        write_control(order->control, usual_value, NULL);
}

void team_call(const struct order *order, void *input, void *output)
{
    const void *source = input == output ? MPI_IN_PLACE : input;
    int count = (int)order->count;
    int root = (int)order->root;

    switch (order->collective) {
    case CALL_ALLREDUCE:
        MPI_Allreduce(source, output, count, type, op, comm);
        break;
    case CALL_REDUCE:
        if (own_rank == root)
            MPI_Reduce(source, output, count, type, op, root, comm);
        else
            MPI_Reduce(input, NULL, count, type, op, root, comm);
        break;
    case CALL_BROADCAST:
        MPI_Bcast(output, count, type, root, comm);
        break;
    case CALL_ALLGATHER:
        MPI_Allgather(input, count, type, output, count, type, comm);
        break;
    case CALL_REDUCE_SCATTER:
        MPI_Reduce_scatter_block(input, output, count, type, op, comm);
        break;
    default:
        MPI_Barrier(comm);
    }
}

void team_barrier(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
}
