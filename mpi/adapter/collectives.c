/* The collectives, as the program calls them. */
#include "choice.h"
#include "stats.h"
#include "world.h"

static int route(struct nf_call *call)
{
    struct nf_group *group = NULL;
    enum nf_route_taken taken = nf_world.active ? nf_group_of(call->comm, &group) : NF_NOT_JOINED;

    if (taken == NF_OFFLOADED)
        taken = nf_call_translate(call, group);
    bool supported = taken == NF_OFFLOADED;
    if (supported && nf_choice_wants_to_join(group, call)) {
        int result = nf_choice_join(group, nf_choice_insists(call));

        if (result != MPI_SUCCESS)
            return result;
        taken = group->refusal;
    }
    if (taken == NF_OFFLOADED)
        taken = group->netfold ? nf_choice_make(group, call) : NF_LITTLE_USED;
    if (supported)
        nf_choice_warn(group, call, taken);
    nf_stats_count(call, taken);
    return taken == NF_OFFLOADED ? nf_call_by_netfold(call, group) : nf_call_by_mpi(call);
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
