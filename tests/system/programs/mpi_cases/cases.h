#ifndef NF_TESTS_MPI_CASES_H
#define NF_TESTS_MPI_CASES_H

#include <mpi.h>
#include <stdbool.h>

#define WORLD MPI_COMM_WORLD
#define COUNT 3000
#define RANKS_MAX 12
#define LARGE (1 << 20)   /* bytes; past every eager limit */
#define CALLS_TO_SHARE 65 /* With these, a communicator on one host asks for shared memory. */

#define require(condition) check(condition, #condition, __FILE__, __LINE__)

struct mpi_case {
    const char *name;
    void (*run)(void);
};

/* Each ends with one that has no name. */
extern const struct mpi_case value_cases[];
extern const struct mpi_case request_cases[];
extern const struct mpi_case resource_cases[];
extern const struct mpi_case bit_cases[];
extern const struct mpi_case plain_cases[];
extern const struct mpi_case fault_cases[];

extern int rank;
extern int size;

void check(bool holds, const char *condition, const char *file, int line);

/* The six blocking collectives, once each. */
void each_once(MPI_Comm comm, bool in_place);

/* Sums `count` floats in place or not, by allreduce and reduce-scatter, and checks every bit
 * against netfold's order. */
void sum_in_order(MPI_Comm comm, int count, bool in_place);

/* To netfold, each rank is otherwise a host of its own. */
bool ranks_share_hosts(void);

/* Waits for a sum among other requests, in each of MPI's ways. */
void requests(void);

/* Starts an allgather and a reduce-scatter together, and checks both. */
void gather_beside_scatter(bool in_place);

static inline int triangle(int ranks)
{
    return ranks * (ranks + 1) / 2;
}

/* Large enough for the shim to consider it. */
static inline void sum_integers(MPI_Comm comm)
{
    int vector[COUNT] = {0};

    MPI_Allreduce(MPI_IN_PLACE, vector, COUNT, MPI_INT, MPI_SUM, comm);
}

static inline void fold(void *value, MPI_Datatype type, MPI_Op op)
{
    MPI_Allreduce(MPI_IN_PLACE, value, 1, type, op, WORLD);
}

#endif
