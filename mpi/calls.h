/* The MPI calls that libnetfold-mpi.so stands in front of, each with its number of arguments.
 *
 * The front and its adapters share a table of them: one function pointer for each, in this order.
 */
#ifndef NF_MPI_CALLS_H
#define NF_MPI_CALLS_H

#include <stdint.h>

#define NF_MPI_LIFE(X) X(Init, 2) X(Init_thread, 4)

#define NF_MPI_COLLECTIVES(X) \
    X(Allreduce, 6)           \
    X(Iallreduce, 7)          \
    X(Reduce, 7) X(Bcast, 5) X(Barrier, 1) X(Reduce_scatter_block, 6) X(Allgather, 7)

/* MPI 4's twins with large counts. A rank may call one where another rank calls the other. */
#define NF_MPI_LARGE_COLLECTIVES(X) \
    X(Allreduce_c, 6)               \
    X(Iallreduce_c, 7) X(Reduce_c, 7) X(Bcast_c, 5) X(Reduce_scatter_block_c, 6) X(Allgather_c, 7)

#define NF_MPI_COMPLETIONS(X) \
    X(Wait, 2)                \
    X(Waitall, 3)             \
    X(Waitany, 4)             \
    X(Waitsome, 5) X(Test, 3) X(Testall, 4) X(Testany, 5) X(Testsome, 5) X(Request_get_status, 3)

/* The last argument of each is the place for the new intracommunicator. */
#define NF_MPI_CONSTRUCTORS(X)                                                   \
    X(Comm_dup, 2)                                                               \
    X(Comm_dup_with_info, 3)                                                     \
    X(Comm_create, 3)                                                            \
    X(Comm_create_group, 4)                                                      \
    X(Comm_split, 4)                                                             \
    X(Comm_split_type, 5)                                                        \
    X(Cart_create, 6)                                                            \
    X(Cart_sub, 3)                                                               \
    X(Graph_create, 6) X(Dist_graph_create, 9) X(Dist_graph_create_adjacent, 10) \
        X(Intercomm_merge, 3)

#define NF_MPI_CALLS(X) \
    NF_MPI_LIFE(X) NF_MPI_COLLECTIVES(X) NF_MPI_LARGE_COLLECTIVES(X) NF_MPI_COMPLETIONS(X)

/* What an adapter exports. It gets MPI's own table, and fills in its own. It returns the function
 * to call with the place of each new communicator, and its parent if all of that took part, else 0.
 */
typedef void nf_mpi_adopt_fn(uintptr_t parent, void *place);
typedef nf_mpi_adopt_fn *nf_mpi_attach_fn(const void *real, void *taken);

#endif
