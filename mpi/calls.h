/* The MPI calls that libnetfold-mpi.so intercepts, each with its number of arguments. The front and
 * its adapters share a table of them: a function pointer for each, in this order. */
#ifndef NF_MPI_CALLS_H
#define NF_MPI_CALLS_H

#include <stdint.h>

#define NF_MPI_CALLS(X)          \
    X(Init, 2)                   \
    X(Init_thread, 4)            \
    X(Allreduce, 6)              \
    X(Iallreduce, 7)             \
    X(Reduce, 7)                 \
    X(Reduce_scatter_block, 6)   \
    X(Bcast, 5)                  \
    X(Allgather, 7)              \
    X(Iallgather, 8)             \
    X(Ireduce_scatter_block, 7)  \
    X(Barrier, 1)                \
    X(Op_free, 1)                \
    X(Send, 6)                   \
    X(Ssend, 6)                  \
    X(Recv, 7)                   \
    X(Sendrecv, 12)              \
    X(Probe, 4)                  \
    X(Wait, 2)                   \
    X(Waitall, 3)                \
    X(Waitany, 4)                \
    X(Waitsome, 5)               \
    X(Test, 3)                   \
    X(Testall, 4)                \
    X(Testany, 5)                \
    X(Testsome, 5)               \
    X(Request_get_status, 3)     \
    X(Request_get_status_all, 4) \
    X(Request_get_status_any, 5) \
    X(Request_get_status_some, 5)

/* These also have a form with large counts in MPI 4, whose name ends in _c. A rank may call one
 * form where another rank calls the other. The third column names the arguments that are counts. */
#define NF_MPI_LARGE_COUNT_CALLS(X) \
    X(Allreduce, 6, a3)             \
    X(Iallreduce, 7, a3)            \
    X(Reduce, 7, a3)                \
    X(Reduce_scatter_block, 6, a3)  \
    X(Bcast, 5, a2)                 \
    X(Allgather, 7, a2 | a5)        \
    X(Iallgather, 8, a2 | a5)       \
    X(Ireduce_scatter_block, 7, a3)

/* The first argument of each is the parent, and the last the place for a new intracommunicator. */
#define NF_MPI_CONSTRUCTORS(X)        \
    X(Comm_dup, 2)                    \
    X(Comm_dup_with_info, 3)          \
    X(Comm_create, 3)                 \
    X(Comm_create_group, 4)           \
    X(Comm_split, 4)                  \
    X(Comm_split_type, 5)             \
    X(Cart_create, 6)                 \
    X(Cart_sub, 3)                    \
    X(Graph_create, 6)                \
    X(Dist_graph_create, 9)           \
    X(Dist_graph_create_adjacent, 10) \
    X(Intercomm_merge, 3)

/* Called after a constructor. `parent` is 0 unless all its ranks took part. */
typedef void nf_mpi_adopt_fn(uintptr_t parent, void *place);

/* What an adapter exports. It gets MPI's own table, and fills in its own. */
typedef nf_mpi_adopt_fn *nf_mpi_attach_fn(const void *real, void *taken);

#endif
