/* Collectives, datatypes, operators and modes. */
#include "cases.h"

#include <complex.h>
#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void corners(void)
{
    unsigned long extremes[2] = {rank ? ULONG_MAX : 0, rank ? ULONG_MAX : 0};
    int16_t shorts[COUNT];
    signed char small = (signed char)(rank - 1);
    bool flag = rank == 1;
    int truth = rank + 2;
    unsigned char byte = (unsigned char)(1 << rank);
    double complex wave = rank + 1 + 2 * I;

    fold(&extremes[0], MPI_UNSIGNED_LONG, MPI_MIN);
    fold(&extremes[1], MPI_UNSIGNED_LONG, MPI_MAX);
    require(extremes[0] == 0 && extremes[1] == ULONG_MAX);
    for (int i = 0; i < COUNT; i++)
        shorts[i] = INT16_MAX;
    MPI_Allreduce(MPI_IN_PLACE, shorts, COUNT, MPI_INT16_T, MPI_SUM, WORLD);
    require(shorts[0] == (int16_t)(uint16_t)(size * INT16_MAX) && shorts[COUNT - 1] == shorts[0]);
    fold(&small, MPI_SIGNED_CHAR, MPI_MIN);
    fold(&flag, MPI_C_BOOL, MPI_LOR);
    fold(&truth, MPI_INT, MPI_LAND);
    fold(&byte, MPI_BYTE, MPI_BXOR);
    fold(&wave, MPI_C_DOUBLE_COMPLEX, MPI_SUM);
    require(small == -1 && flag && truth == 1 && byte == (1 << size) - 1);
    require(wave == triangle(size) + 2 * size * I);
    MPI_Allreduce(NULL, NULL, 0, MPI_INT, MPI_SUM, WORLD);
}

void each_once(MPI_Comm comm, bool in_place)
{
    static _Thread_local int in[RANKS_MAX * COUNT];
    static _Thread_local int out[RANKS_MAX * COUNT];
    const void *send = in_place ? MPI_IN_PLACE : in;
    int me = 0;
    int n = 0;

    MPI_Comm_rank(comm, &me);
    MPI_Comm_size(comm, &n);
    for (int i = 0; i < n * COUNT; i++)
        in[i] = (me + 1) * i;
    memcpy(out, in, sizeof in);
    MPI_Allreduce(send, out, COUNT, MPI_INT, MPI_SUM, comm);
    require(out[COUNT - 1] == triangle(n) * (COUNT - 1) && out[COUNT] == in[COUNT]);

    memcpy(out, in, sizeof in);
    int root = !in_place; /* MPICH 4.0 crashes in place with any other root than 0 */
    MPI_Reduce(me == root ? send : in, me == root ? out : NULL, COUNT, MPI_INT, MPI_MAX, root,
               comm);
    require(me != root || out[COUNT - 1] == n * (COUNT - 1));

    memcpy(out, in, sizeof in);
    MPI_Reduce_scatter_block(send, out, COUNT, MPI_INT, MPI_SUM, comm);
    for (int i = 0; i < COUNT; i++)
        require(out[i] == triangle(n) * (me * COUNT + i));

    memcpy(out, in, sizeof in);
    MPI_Allgather(in_place ? send : &in[(size_t)me * COUNT], in_place ? 0 : COUNT,
                  in_place ? MPI_DATATYPE_NULL : MPI_INT, out, COUNT, MPI_INT, comm);
    for (int i = 0; i < n * COUNT; i++)
        require(out[i] == (i / COUNT + 1) * i);

    MPI_Bcast(in, COUNT, MPI_INT, n - 1, comm);
    require(in[COUNT - 1] == n * (COUNT - 1));
    MPI_Barrier(comm);
}

static void collectives(void)
{
    MPI_Comm reversed;

    each_once(WORLD, false);
    each_once(WORLD, true);
    MPI_Comm_split(WORLD, rank ? 0 : MPI_UNDEFINED, -rank, &reversed);
    if (rank) {
        each_once(reversed, false);
        MPI_Comm_free(&reversed);
    }
}

/* Ranks describe the same four integers in different ways: plainly, with gaps, and
 * back to front. */
static void datatypes(void)
{
    static const int places[3][4] = {{0, 1, 2, 3}, {0, 2, 4, 6}, {3, 2, 1, 0}};
    const int *place = places[rank % 3];
    int stride = rank % 3 == 1 ? 7 : 4;
    int count = rank % 3 ? 1 : 4;
    MPI_Datatype type = MPI_INT;

    if (rank % 3) {
        MPI_Type_create_indexed_block(4, 1, place, MPI_INT, &type);
        MPI_Type_commit(&type);
    }
    for (int root = 0; root < size; root++) {
        int own[8] = {0};
        int all[8 * RANKS_MAX] = {0};

        for (int i = 0; i < 4; i++)
            own[place[i]] = all[rank * stride + place[i]] = 10 * rank + i + 1;
        MPI_Allgather(root % 2 ? MPI_IN_PLACE : own, count, type, all, count, type, WORLD);
        for (int i = 0; i < 4 * size; i++)
            require(all[i / 4 * stride + place[i % 4]] == 10 * (i / 4) + i % 4 + 1);
        MPI_Bcast(own, count, type, root, WORLD);
        for (int i = 0; i < 4; i++)
            require(own[place[i]] == 10 * root + i + 1 && own[5] == 0);
    }
    if (rank % 3)
        MPI_Type_free(&type);
}

static void from_bottom(void)
{
    int value = rank + 7;
    int one = 1;
    MPI_Aint address = 0;
    MPI_Datatype type;

    MPI_Get_address(&value, &address);
    MPI_Type_create_hindexed(1, &one, &address, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Bcast(MPI_BOTTOM, 1, type, 0, WORLD);
    require(value == 7);
    MPI_Type_free(&type);
}

/* Joins two strings of decimal digits, which does not commute. */
static void append(void *in, void *inout, int *count, MPI_Datatype *type)
{
    int shift = 1;

    (void)count;
    (void)type;
    while (shift <= *(int *)inout)
        shift *= 10;
    *(int *)inout += *(int *)in * shift;
}

static void left_to_mpi(void)
{
    int digits = rank + 1;
    int expected = 0;
    struct {
        short value;
        int index;
    } located = {(short)-rank, rank};
    long double precise = 1;
    int remote = 0;
    MPI_Op op;
    MPI_Comm half;
    MPI_Comm between;

    MPI_Op_create(append, 0, &op);
    fold(&digits, MPI_INT, op);
    MPI_Op_free(&op);
    for (int i = 1; i <= size; i++)
        expected = 10 * expected + i;
    fold(&located, MPI_SHORT_INT, MPI_MINLOC);
    fold(&precise, MPI_LONG_DOUBLE, MPI_SUM);
    require(digits == expected && located.index == size - 1 && precise == size);

    MPI_Comm_split(WORLD, rank > 0, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, rank == 0, 0, &between);
    MPI_Allreduce(&rank, &remote, 1, MPI_INT, MPI_SUM, between);
    require(remote == (rank ? 0 : triangle(size - 1)));
    MPI_Allreduce(&rank, &remote, 1, MPI_INT, MPI_SUM, MPI_COMM_SELF);
    require(remote == rank);
    MPI_Comm_free(&between);
    MPI_Comm_free(&half);
}

static void locations(void)
{
    int pair[2] = {-rank, rank};
    struct {
        double value;
        int index;
        int neighbour; /* where MPI_DOUBLE_INT has padding */
    } items[RANKS_MAX];

    fold(pair, MPI_2INT, MPI_MINLOC);
    require(pair[0] == 1 - size && pair[1] == size - 1);
    for (int i = 0; i < size; i++) {
        items[i].value = rank >= i;
        items[i].index = 10 + rank;
        items[i].neighbour = rank;
    }
    MPI_Reduce_scatter_block(MPI_IN_PLACE, items, 1, MPI_DOUBLE_INT, MPI_MAXLOC, WORLD);
    require(items[0].value == 1 && items[0].index == 10 + rank);
    items[0].neighbour = rank;
    fold(items, MPI_DOUBLE_INT, MPI_MINLOC);
    require(items[0].index == 10 && items[0].neighbour == rank);
}

/* The operator of plugin.c. */
static void multiply(void *in, void *inout, int *count, MPI_Datatype *type)
{
    const uint32_t *a = in;
    uint32_t *b = inout;

    (void)type;
    for (int i = 0; i < *count; i++, a += 3, b += 3) {
        b[1] = a[0] * b[1] + a[1] * b[2];
        b[0] *= a[0];
        b[2] *= a[2];
    }
}

static void keep_left(void *in, void *inout, int *count, MPI_Datatype *type)
{
    (void)type;
    memcpy(inout, in, (size_t)*count * 3 * sizeof(uint32_t));
}

static uint32_t fold_digits(MPI_Datatype type, MPI_Op op)
{
    uint32_t matrix[3] = {1, (uint32_t)rank + 1, 10}; /* appends a decimal digit */

    fold(matrix, type, op);
    return matrix[1];
}

static void named_datatypes(void)
{
    static const char *const names[] = {"netfold:divide", "matrix", "netfold:multiply"};
    char name[MPI_MAX_OBJECT_NAME];
    MPI_Datatype type;
    MPI_Op op;
    MPI_Op other;

    MPI_Type_contiguous(3, MPI_UINT32_T, &type);
    MPI_Type_commit(&type);
    MPI_Op_create(multiply, 0, &op);
    MPI_Op_create(keep_left, 0, &other);
    MPI_Type_set_name(type, "netfold:multiply");
    require(fold_digits(type, other) == 1);
    for (int i = 0; i < 3; i++) {
        snprintf(name, sizeof name, "%s@%d", names[i], MPI_Op_c2f(op));
        MPI_Type_set_name(type, name);
        require(fold_digits(type, op) == 123);
    }
    require(fold_digits(type, other) == 1);
    MPI_Op_free(&other);
    MPI_Op_free(&op);
    for (int i = 0; i < 2; i++) { /* MPI would give one of these the handle that the name has */
        MPI_Op_create(keep_left, 0, &other);
        require(fold_digits(type, other) == 1);
    }
    MPI_Type_free(&type);
}

/* Plain floats lose the 1, unless ranks 0 and 2 meet first. */
static void cancellation(void)
{
    float value = rank == 1 ? 1 : (float)(1 - rank) * 0x1p30F;

    fold(&value, MPI_FLOAT, MPI_SUM);
    require(value == 1);
}

/* A communicator that is made without blocking has not joined by its first call. */
static void sum_too_early(void)
{
    float value = 1;
    MPI_Request request;
    MPI_Comm copy;

    MPI_Comm_idup(WORLD, &copy, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE); // NOLINT(clang-analyzer-optin.mpi.MPI-Checker)
    MPI_Barrier(copy);
    MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_FLOAT, MPI_SUM, copy, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    require(value == (float)size);
    MPI_Comm_free(&copy);
}

/* Under a mode, and after joins that failed for calls that did not need them. */
static void sum_without_joining(void)
{
    float value = 1;
    MPI_Comm copy;

    setenv("NETFOLD_IFACE", "absent0", 1);
    MPI_Comm_dup(WORLD, &copy);
    MPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN);
    for (int i = 0; i < 300; i++)
        sum_integers(copy);
    require(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_FLOAT, MPI_SUM, copy) != MPI_SUCCESS);
    MPI_Comm_free(&copy);
}

/* Under NETFOLD_WIRE=int8 or int4. Each rank's largest magnitude is 1. */
static void quantized(void)
{
    static float vector[LARGE / sizeof(float)];
    const char *wire = getenv("NETFOLD_WIRE");
    int count = LARGE / sizeof(float);
    float bound = 2.04F * (float)size / (wire && strcmp(wire, "int8") == 0 ? 127.0F : 7.0F);
    float loss = rank == 0 ? 0.1F : 0;
    double bias = 0;

    for (int i = 0; i < count; i++)
        vector[i] = (float)(i % 11) / 10;
    vector[count - 1] = rank == 1 ? INFINITY : 0;
    MPI_Allreduce(MPI_IN_PLACE, vector, count, MPI_FLOAT, MPI_SUM, WORLD);
    for (int i = 0; i < count - 1; i++) {
        float error = vector[i] - (float)(size * (i % 11)) / 10;

        require(fabsf(error) <= bound);
        bias += error / (double)count;
    }
    require(vector[count - 1] == INFINITY && fabs(bias) < bound / 100);
    fold(&loss, MPI_FLOAT, MPI_SUM);
    require(loss == 0.1F);
}

const struct mpi_case value_cases[] = {
    {"corners", corners},
    {"collectives", collectives},
    {"datatypes", datatypes},
    {"from_bottom", from_bottom},
    {"left_to_mpi", left_to_mpi},
    {"locations", locations},
    {"named_datatypes", named_datatypes},
    {"cancellation", cancellation},
    {"quantized", quantized},
    {"sum_too_early", sum_too_early},
    {"sum_without_joining", sum_without_joining},
    {0},
};
