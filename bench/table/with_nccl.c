/* The table's calls through the NCCL plugin, made as NCCL's proxy makes them. The variant is
 * "collnet" or "ring", and the ranks swap their handles in the current folder. */
#include "base/numbers.h"
#include "collnet_plugin.h"
#include "nccl_ring.h"

#include <sched.h>
#include <string.h>

#define RANKS_MAX 64

static struct collnet collnet;
static void *group; /* NULL in a ring. */
static size_t own_rank;
static size_t group_size;

static void join_collnet(int rank, int ranks)
{
    static char handles[RANKS_MAX][NCCL_HANDLE_SIZE];
    void *pointers[RANKS_MAX];
    void *listener = NULL;

    EXPECT(ranks <= RANKS_MAX);
    collnet = open_collnet(11);
    CALL(collnet.listen(0, handles[rank], &listener));
    publish(".", "handle", rank, handles[rank], NCCL_HANDLE_SIZE);
    for (int other = 0; other < ranks; other++) {
        pointers[other] = handles[other];
        fetch(".", "handle", other, handles[other], NCCL_HANDLE_SIZE);
    }
    CALL(collnet.connect(pointers, ranks, rank, listener, &group));
    CALL(collnet.close_listen(listener));
}

void team_join(const char *variant, int *rank, int *ranks)
{
    *rank = rank_variable("RANK");
    *ranks = rank_variable("WORLD_SIZE");
    own_rank = (size_t)*rank;
    group_size = (size_t)*ranks;
    if (variant && strcmp(variant, "ring") == 0)
        ring_join(".", *rank, *ranks);
    else
        join_collnet(*rank, *ranks);
}

void team_prepare(const struct order *order)
{
    (void)order;
}

void team_restore(const struct order *order)
{
    (void)order;
}

/* Starts the call for one window of the whole vector. */
static void *start_window(const struct order *order, char *input, char *output, size_t offset,
                          size_t size)
{
    static const enum nccl_type types[] = {
        [NETFOLD_UINT8] = NCCL_UINT8,       [NETFOLD_INT32] = NCCL_INT32,
        [NETFOLD_INT64] = NCCL_INT64,       [NETFOLD_FLOAT16] = NCCL_FLOAT16,
        [NETFOLD_BFLOAT16] = NCCL_BFLOAT16, [NETFOLD_FLOAT32] = NCCL_FLOAT32,
        [NETFOLD_FLOAT64] = NCCL_FLOAT64,
    };
    size_t own_start = own_rank * order->size;
    size_t own_offset = nf_min(nf_max(offset, own_start) - own_start, order->size);
    struct collnet_call call = {
        .collective = ALLREDUCE,
        .type = types[order->type],
        .op = order->op == NETFOLD_MAX ? NCCL_MAX : NCCL_SUM,
        .input = input + (order->collective == CALL_ALLGATHER ? own_offset : offset),
        .output = output + (order->collective == CALL_REDUCE_SCATTER ? own_offset : offset),
        .count = size / (order->size / order->count),
        .rank_size = order->size,
        .offset = offset,
        .size = size,
    };
    void *request = NULL;

    if (order->collective != CALL_ALLREDUCE)
        call.collective = order->collective == CALL_ALLGATHER ? ALLGATHER : REDUCE_SCATTER;
    CALL(collnet.start(group, &call, &request));
    EXPECT(request);
    return request;
}

static void collnet_call(const struct order *order, char *input, char *output)
{
    size_t total = order->size * (order->collective == CALL_ALLREDUCE ? 1 : group_size);
    size_t windows = nf_divide_up(total, SLICE_SIZE);
    void *requests[DEPTH];

    for (size_t started = 0, ended = 0; ended < windows;) {
        int done = 0;

        for (; started < nf_min(windows, ended + DEPTH); started++) {
            size_t offset = started * SLICE_SIZE;

            requests[started % DEPTH] =
                start_window(order, input, output, offset, nf_min(total - offset, SLICE_SIZE));
        }
        CALL(collnet.test(requests[ended % DEPTH], &done, NULL));
        ended += (size_t)done;
        if (!done)
            sched_yield();
    }
}

void team_call(const struct order *order, void *input, void *output)
{
    (group ? collnet_call : ring_call)(order, input, output);
}

/* NCCL has no barrier, and its users make a small sum in its place. */
void team_barrier(void)
{
    static const struct order sum = {CALL_ALLREDUCE, NETFOLD_INT32, NETFOLD_SUM, 1,
                                     sizeof(int32_t)};
    int32_t value = 0;

    team_call(&sum, &value, &value);
}
