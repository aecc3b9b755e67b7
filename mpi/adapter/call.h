/* One collective call of the program, and the three ways to carry it out. */
#ifndef NF_MPI_CALL_H
#define NF_MPI_CALL_H

#include "real.h"

#include <stdint.h>

enum nf_call_kind {
    NF_CALL_ALLREDUCE,
    NF_CALL_IALLREDUCE,
    NF_CALL_REDUCE,
    NF_CALL_REDUCE_SCATTER,
    NF_CALL_IREDUCE_SCATTER,
    NF_CALL_BCAST, /* The kinds from here on fold nothing. */
    NF_CALL_BARRIER,
    NF_CALL_ALLGATHER,
    NF_CALL_IALLGATHER,
    NF_CALL_KINDS
};

/* Why a call went where it did. Every rank of a correct program finds the same. */
#define NF_ROUTES(X)                                            \
    X(NF_OFFLOADED, "offloaded")                                \
    X(NF_NOT_JOINED, "netfold is not running")                  \
    X(NF_ONE_RANK, "one rank")                                  \
    X(NF_INTERCOMMUNICATOR, "intercommunicator")                \
    X(NF_OTHER_WORLD, "ranks from another MPI_COMM_WORLD")      \
    X(NF_OTHER_OPERATOR, "operator")                            \
    X(NF_NO_PLUGIN, "no such plugin")                           \
    X(NF_OTHER_TYPE, "datatype")                                \
    X(NF_TOO_LARGE, "a copy of 2 GiB or more")                  \
    X(NF_BAD_ARGUMENT, "bad argument")                          \
    X(NF_DEVICE_MEMORY, "GPU memory")                           \
    X(NF_LITTLE_USED, "communicator little used or not joined") \
    X(NF_NEEDS_NO_WAIT, "ranks need not wait for each other")   \
    X(NF_SAME_BITS, "to keep the same bits")                    \
    X(NF_NETFOLD_FAILED, "netfold could not carry it")          \
    X(NF_MPI_FASTER, "MPI is faster")

enum nf_route_taken {
#define X(name, text) name,
    NF_ROUTES(X)
#undef X
    NF_ROUTE_COUNT
};

struct nf_call {
    enum nf_call_kind kind;
    const void *send;
    void *receive; /* For a broadcast, this is its buffer. */
    MPI_Count count;
    MPI_Datatype type;
    MPI_Op op;
    int root;
    MPI_Comm comm;
    MPI_Request *request;
    MPI_Count send_count; /* Only an allgather has this and `send_type`. */
    MPI_Datatype send_type;

    /* The fields below describe the call in netfold's terms. */
    uint64_t size;        /* The bytes of `count` items. */
    netfold_type element; /* Only a call that folds has these three. */
    /* For a plugin, this is NETFOLD_FIRST_PLUGIN_OP until nf_call_find_plugin() has found it. */
    netfold_op fold;
    /* The bytes at the end of each element that MPI leaves alone. `size` includes them. */
    uint64_t padding;
};

static inline bool nf_call_folds(const struct nf_call *call)
{
    return call->kind < NF_CALL_BCAST;
}

static inline bool nf_call_gathers(const struct nf_call *call)
{
    return call->kind == NF_CALL_ALLGATHER || call->kind == NF_CALL_IALLGATHER;
}

static inline bool nf_call_scatters(const struct nf_call *call)
{
    return call->kind == NF_CALL_REDUCE_SCATTER || call->kind == NF_CALL_IREDUCE_SCATTER;
}

static inline bool nf_call_blocks(const struct nf_call *call)
{
    return call->kind != NF_CALL_IALLREDUCE && call->kind != NF_CALL_IREDUCE_SCATTER &&
           call->kind != NF_CALL_IALLGATHER;
}

static inline bool nf_call_uses_plugin(const struct nf_call *call)
{
    return nf_call_folds(call) && call->fold >= NETFOLD_FIRST_PLUGIN_OP;
}

/* Returns the input of a call that folds. The standard forbids one buffer for both sides, but an
 * MPI may accept it. */
static inline const void *nf_call_input(const struct nf_call *call)
{
    return call->send == MPI_IN_PLACE ? call->receive : call->send;
}

static inline bool nf_call_is_in_place(const struct nf_call *call)
{
    return nf_call_input(call) == call->receive;
}

struct nf_group;

/* Fills in the fields for netfold, or returns why netfold cannot take the call. */
enum nf_route_taken nf_call_translate(struct nf_call *call, const struct nf_group *group);

/* For a call that uses a plugin, on a group that has joined. */
bool nf_call_find_plugin(struct nf_call *call, const struct nf_group *group);

/* These two return an MPI error code, after calling the communicator's error handler. The second is
 * for a blocking allreduce or reduce-scatter of real or complex numbers. */
int nf_call_by_mpi(const struct nf_call *call);
int nf_call_by_ordered(const struct nf_call *call, struct nf_group *group);

/* These start a call's operation in netfold. An allgather's `bytes` is the receiving buffer itself,
 * or room for it packed, which the third then unpacks. Those two return whether they succeeded. */
netfold_status nf_call_start_fold(const struct nf_call *call, const struct nf_group *group,
                                  const void *input, void *output, uint64_t count,
                                  netfold_request **request);
bool nf_call_start_allgather(const struct nf_call *call, const struct nf_group *group, char *bytes,
                             netfold_request **request);
bool nf_call_unpack_allgather(const struct nf_call *call, const struct nf_group *group,
                              const char *bytes);

/* For blocking calls. Every rank gets the same answer: NF_OFFLOADED, or why the call must go
 * another way. It has then been cut down to the part that is left to do, whose input is intact. */
enum nf_route_taken nf_call_by_netfold(struct nf_call *call, struct nf_group *group);

#endif
