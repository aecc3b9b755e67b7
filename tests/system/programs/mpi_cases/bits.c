/* The bits of float sums, against a plain statement of netfold's order. */
#include "cases.h"

#include <fenv.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Of mixed signs and sizes, so that another order gives other bits. */
static float value_of(int world_rank, size_t index)
{
    uint64_t bits = (index * RANKS_MAX + (size_t)world_rank + 1) * UINT64_C(0x9e3779b97f4a7c15);

    bits = (bits ^ bits >> 29) * UINT64_C(0xbf58476d1ce4e5b9);
    return (float)(int32_t)(bits >> 32) / (float)(1 << (bits >> 20 & 7));
}

static float pairwise(float *values, int count)
{
    for (int distance = 1; distance < count; distance *= 2) {
        for (int left = 0; left + distance < count; left += 2 * distance)
            values[left] += values[left + distance];
    }
    return values[0];
}

struct members {
    int count;
    int world_ranks[RANKS_MAX];
    int hosts[RANKS_MAX];
};

static float expected(const struct members *members, size_t index)
{
    float totals[RANKS_MAX] = {0};
    bool taken[RANKS_MAX] = {0};
    int hosts = 0;

    for (int first = 0; first < members->count; first++) {
        float own[RANKS_MAX];
        int count = 0;

        for (int i = first; i < members->count; i++) {
            if (!taken[i] && members->hosts[i] == members->hosts[first]) {
                own[count++] = value_of(members->world_ranks[i], index);
                taken[i] = true;
            }
        }
        if (count > 0)
            totals[hosts++] = pairwise(own, count);
    }
    return pairwise(totals, hosts);
}

bool ranks_share_hosts(void)
{
    const char *setting = getenv("NETFOLD_SHM");

    return !setting || strcmp(setting, "off") != 0;
}

/* An allgather would count among the calls that the tests expect. */
static void share(int own, int *all, int count, MPI_Comm comm)
{
    MPI_Gather(&own, 1, MPI_INT, all, 1, MPI_INT, 0, comm);
    MPI_Bcast(all, count, MPI_INT, 0, comm);
}

static struct members members_of(MPI_Comm comm)
{
    char name[MPI_MAX_PROCESSOR_NAME];
    struct members members = {0};
    int length = 0;

    MPI_Comm_size(comm, &members.count);
    MPI_Get_processor_name(name, &length);
    share(rank, members.world_ranks, members.count, comm);
    /* The lab's hosts differ in the last letter. */
    share(ranks_share_hosts() ? name[length - 1] : rank, members.hosts, members.count, comm);
    return members;
}

static bool same(const float *a, const float *b, int count)
{
    return memcmp((const char *)a, (const char *)b, (size_t)count * sizeof *a) == 0;
}

void sum_in_order(MPI_Comm comm, int count, bool in_place)
{
    struct members members = members_of(comm);
    size_t bytes = (size_t)count * sizeof(float);
    float *input = malloc(3 * bytes);
    float *output = input + count;
    float *sums = output + count;
    const void *send = in_place ? MPI_IN_PLACE : input;
    int segment = count / members.count;
    int me = 0;

    MPI_Comm_rank(comm, &me);
    for (size_t i = 0; i < (size_t)count; i++) {
        input[i] = value_of(rank, i);
        sums[i] = expected(&members, i);
    }
    MPI_Allreduce(send, memcpy(output, input, bytes), count, MPI_FLOAT, MPI_SUM, comm);
    require(same(output, sums, count));
    MPI_Reduce_scatter_block(send, memcpy(output, input, bytes), segment, MPI_FLOAT, MPI_SUM, comm);
    require(same(output, sums + (size_t)me * (size_t)segment, segment));
    require(same(output + segment, input + segment, count - segment));
    free(input);
}

static bool is_on_a_copy;

/* On one host, a new communicator leaves its first calls to MPI. */
static void on_a_copy(void)
{
    is_on_a_copy = true;
}

static MPI_Comm open_world(void)
{
    MPI_Comm comm = WORLD;

    if (is_on_a_copy)
        MPI_Comm_dup(WORLD, &comm);
    return comm;
}

static void close_world(MPI_Comm comm)
{
    if (comm != WORLD)
        MPI_Comm_free(&comm);
}

static void sum_on_world(int count, bool in_place)
{
    MPI_Comm comm = open_world();

    sum_in_order(comm, count, in_place);
    close_world(comm);
}

/* Sizes on both sides of each change of algorithm. */
static void bits(void)
{
    static const int counts[] = {2, 100, 2048, 2051, 70001};
    MPI_Comm reversed;

    MPI_Comm_split(WORLD, 0, -rank, &reversed);
    for (size_t i = 0; i < 2 * sizeof counts / sizeof *counts; i++) {
        if (i % 3)
            sum_on_world(counts[i / 2], i % 2);
        else
            sum_in_order(reversed, counts[i / 2], i % 2);
    }
    MPI_Comm_free(&reversed);
}

static void bits_in_pieces(void)
{
    sum_on_world(4500001, true);
}

/* The program's rounding mode does not reach the sum, since it would not reach an aggregator. */
static void rounds_upward(void)
{
    volatile float value = rank == 0 ? 1 : 0x1p-30F;
    float sum = value;
    MPI_Comm comm = open_world();

    fesetround(FE_UPWARD);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_FLOAT, MPI_SUM, comm);
    close_world(comm);
    require(sum == 1 && value + 0x1p-60F > value);
    fesetround(FE_TONEAREST);
}

/* The order decides which zero wins a maximum, and which NaN a sum. The ranks print a hash of their
 * signs, for a comparison between runs. */
static void signs(void)
{
    static float vector[COUNT];
    uint32_t hash = 0;

    for (int round = 0; round < 4; round++) {
        int count = round % 2 ? COUNT : 100;

        for (int i = 0; i < count; i++)
            vector[i] = copysignf(round < 2 ? 0 : NAN, value_of(rank, (size_t)i));
        MPI_Allreduce(MPI_IN_PLACE, vector, count, MPI_FLOAT, round < 2 ? MPI_MAX : MPI_SUM, WORLD);
        for (int i = 0; i < count; i++)
            hash = 31 * hash + (signbit(vector[i]) != 0);
    }
    fprintf(stderr, "signs %08x\n", hash);
}

const struct mpi_case bit_cases[] = {
    {"on_a_copy", on_a_copy},         {"bits", bits},   {"bits_in_pieces", bits_in_pieces},
    {"rounds_upward", rounds_upward}, {"signs", signs}, {0},
};
