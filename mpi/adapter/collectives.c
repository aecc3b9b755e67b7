/* The collectives, as the program calls them. */
#include "choice.h"
#include "requests.h"
#include "shared.h"
#include "stats.h"
#include "world.h"

/* Gives netfold a blocking call if it is chosen, and leaves in `call` what MPI still has to do.
 * Returns an MPI error code. */
static int try_netfold(struct nf_call *call, struct nf_group *group, enum nf_route_taken *taken)
{
    int result = nf_choice_make(group, call, taken);

    if (result == MPI_SUCCESS && *taken == NF_OFFLOADED && nf_call_blocks(call))
        *taken = nf_call_by_netfold(call, group);
    return result;
}

static int route_supported(struct nf_call *call, struct nf_group *group)
{
    enum nf_route_taken taken = NF_OFFLOADED;
    int result = try_netfold(call, group, &taken);

    if (result == MPI_SUCCESS && taken == NF_NETFOLD_FAILED && nf_choice_is_pinned(call))
        result = try_netfold(call, group, &taken); /* This is a second try, after joining again. */
    if (result != MPI_SUCCESS)
        return result;
    nf_choice_warn(group, call, taken);
    nf_stats_count(call, taken);
    if (taken == NF_OFFLOADED)
        return nf_call_blocks(call) ? MPI_SUCCESS : nf_requests_start(call, group);
    return nf_choice_keeps_order(group, call, taken) ? nf_call_by_ordered(call, group)
                                                     : nf_call_by_mpi(call);
}

/* Ranks wait for each other inside MPI, even before a call that netfold carries. The group may join
 * or leave its job meanwhile. */
static int route_for_verdict(struct nf_call *call, struct nf_group *group)
{
    if (!group->netfold || nf_choice_needs_no_wait(call))
        return route_supported(call, group);
    netfold_comm_expect(group->netfold, nf_call_name(call->kind), call->size);
    int result = route_supported(call, group);
    if (group->netfold)
        netfold_comm_expect(group->netfold, NULL, 0);
    return result;
}

static int route_shared(const struct nf_call *call, struct nf_group *group)
{
    enum nf_route_taken taken = nf_call_by_shared(call, group);

    nf_stats_count(call, taken);
    return taken == NF_OFFLOADED ? MPI_SUCCESS : nf_call_by_mpi(call);
}

static int route(struct nf_call *call)
{
    if (nf_choice_is_foregone(call))
        return nf_call_by_mpi(call);
    struct nf_group *group = NULL;
    enum nf_route_taken taken = nf_world.active ? nf_group_of(call->comm, &group) : NF_NOT_JOINED;

    nf_requests_advance();
    if (taken == NF_OFFLOADED)
        taken = nf_call_translate(call, group);
    if (taken == NF_OFFLOADED && nf_choice_is_shared(group, call))
        return route_shared(call, group);
    if (taken == NF_OFFLOADED)
        return route_for_verdict(call, group);
    nf_stats_count(call, taken);
    return nf_call_by_mpi(call);
}

int nf_Barrier(MPI_Comm comm)
{
    return route(&(struct nf_call){.kind = NF_CALL_BARRIER, .type = MPI_BYTE, .comm = comm});
}

int nf_Allreduce_c(const void *send, void *receive, MPI_Count count, MPI_Datatype type, MPI_Op op,
                   MPI_Comm comm)
{
    return route(&(struct nf_call){NF_CALL_ALLREDUCE, send, receive, count, type, op, 0, comm});
}

int nf_Allreduce(const void *send, void *receive, int count, MPI_Datatype type, MPI_Op op,
                 MPI_Comm comm)
{
    return nf_Allreduce_c(send, receive, count, type, op, comm);
}

int nf_Iallreduce_c(const void *send, void *receive, MPI_Count count, MPI_Datatype type, MPI_Op op,
                    MPI_Comm comm, MPI_Request *request)
{
    return route(
        &(struct nf_call){NF_CALL_IALLREDUCE, send, receive, count, type, op, 0, comm, request});
}

int nf_Iallreduce(const void *send, void *receive, int count, MPI_Datatype type, MPI_Op op,
                  MPI_Comm comm, MPI_Request *request)
{
    return nf_Iallreduce_c(send, receive, count, type, op, comm, request);
}

int nf_Reduce_c(const void *send, void *receive, MPI_Count count, MPI_Datatype type, MPI_Op op,
                int root, MPI_Comm comm)
{
    return route(&(struct nf_call){NF_CALL_REDUCE, send, receive, count, type, op, root, comm});
}

int nf_Reduce(const void *send, void *receive, int count, MPI_Datatype type, MPI_Op op, int root,
              MPI_Comm comm)
{
    return nf_Reduce_c(send, receive, count, type, op, root, comm);
}

int nf_Reduce_scatter_block_c(const void *send, void *receive, MPI_Count count, MPI_Datatype type,
                              MPI_Op op, MPI_Comm comm)
{
    return route(
        &(struct nf_call){NF_CALL_REDUCE_SCATTER, send, receive, count, type, op, 0, comm});
}

int nf_Reduce_scatter_block(const void *send, void *receive, int count, MPI_Datatype type,
                            MPI_Op op, MPI_Comm comm)
{
    return nf_Reduce_scatter_block_c(send, receive, count, type, op, comm);
}

int nf_Ireduce_scatter_block_c(const void *send, void *receive, MPI_Count count, MPI_Datatype type,
                               MPI_Op op, MPI_Comm comm, MPI_Request *request)
{
    return route(&(struct nf_call){NF_CALL_IREDUCE_SCATTER, send, receive, count, type, op, 0, comm,
                                   request});
}

int nf_Ireduce_scatter_block(const void *send, void *receive, int count, MPI_Datatype type,
                             MPI_Op op, MPI_Comm comm, MPI_Request *request)
{
    return nf_Ireduce_scatter_block_c(send, receive, count, type, op, comm, request);
}

int nf_Bcast_c(void *buffer, MPI_Count count, MPI_Datatype type, int root, MPI_Comm comm)
{
    return route(
        &(struct nf_call){NF_CALL_BCAST, NULL, buffer, count, type, MPI_OP_NULL, root, comm});
}

int nf_Bcast(void *buffer, int count, MPI_Datatype type, int root, MPI_Comm comm)
{
    return nf_Bcast_c(buffer, count, type, root, comm);
}

int nf_Allgather_c(const void *send, MPI_Count send_count, MPI_Datatype send_type, void *receive,
                   MPI_Count count, MPI_Datatype type, MPI_Comm comm)
{
    return route(&(struct nf_call){NF_CALL_ALLGATHER, send, receive, count, type, MPI_OP_NULL, 0,
                                   comm, NULL, send_count, send_type});
}

int nf_Allgather(const void *send, int send_count, MPI_Datatype send_type, void *receive, int count,
                 MPI_Datatype type, MPI_Comm comm)
{
    return nf_Allgather_c(send, send_count, send_type, receive, count, type, comm);
}

int nf_Iallgather_c(const void *send, MPI_Count send_count, MPI_Datatype send_type, void *receive,
                    MPI_Count count, MPI_Datatype type, MPI_Comm comm, MPI_Request *request)
{
    return route(&(struct nf_call){NF_CALL_IALLGATHER, send, receive, count, type, MPI_OP_NULL, 0,
                                   comm, request, send_count, send_type});
}

int nf_Iallgather(const void *send, int send_count, MPI_Datatype send_type, void *receive,
                  int count, MPI_Datatype type, MPI_Comm comm, MPI_Request *request)
{
    return nf_Iallgather_c(send, send_count, send_type, receive, count, type, comm, request);
}
