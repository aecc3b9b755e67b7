/* A rank of one of the table's teams. rank.c takes the orders and times them, and each with_*.c
 * makes the calls through one interface. rank.py is the same in Python. */
#ifndef RANK_H
#define RANK_H

#include <netfold/netfold.h>
#include <stdint.h>

#define VALUE_SIZE 16

enum collective_kind {
    CALL_ALLREDUCE,
    CALL_REDUCE,
    CALL_BROADCAST,
    CALL_ALLGATHER,
    CALL_REDUCE_SCATTER,
    CALL_BARRIER,
};

/* One sample. Its layout is that of ORDER in rank.py. */
struct order {
    uint64_t collective;
    uint64_t type;      /* A netfold_type. */
    uint64_t op;        /* NETFOLD_SUM or NETFOLD_MAX. */
    uint64_t count;     /* Elements. In an allgather and a reduce-scatter, those of one rank. */
    uint64_t size;      /* The same in bytes. */
    uint64_t root;      /* That of the next call. */
    uint64_t root_step; /* It is added to the root after each call. */
    uint64_t in_place;
    uint64_t repeats;
    uint64_t communicator; /* 0 is MPI's world. Any other is a copy, made when it is first named. */
    char control[80];      /* The MPI_T variable that chooses the algorithm, or "". */
    char value[VALUE_SIZE]; /* Its bytes. */
};

/* Joins the other ranks. `variant` is the program's second argument, or NULL. */
void team_join(const char *variant, int *rank, int *ranks);

/* These two enclose each sample, and are not timed. */
void team_prepare(const struct order *order);
void team_restore(const struct order *order);

/* In place, and in a broadcast, `input` is `output`. */
void team_call(const struct order *order, void *input, void *output);
void team_barrier(void);

_Noreturn void rank_fail(const char *reason);

/* Reads a number from the environment. */
int rank_variable(const char *name);

#endif
