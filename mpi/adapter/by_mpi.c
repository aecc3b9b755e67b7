#include "call.h"
#include "world.h"

static int with_large_counts(const struct nf_call *call)
{
    if (!nf_real.Allreduce_c)
        return nf_world_raise(call->comm, MPI_ERR_COUNT);
    switch (call->kind) {
    case NF_CALL_ALLREDUCE:
        return nf_real.Allreduce_c(call->send, call->receive, call->count, call->type, call->op,
                                   call->comm);
    case NF_CALL_IALLREDUCE:
        return nf_real.Iallreduce_c(call->send, call->receive, call->count, call->type, call->op,
                                    call->comm, call->request);
    case NF_CALL_REDUCE:
        return nf_real.Reduce_c(call->send, call->receive, call->count, call->type, call->op,
                                call->root, call->comm);
    case NF_CALL_REDUCE_SCATTER:
        return nf_real.Reduce_scatter_block_c(call->send, call->receive, call->count, call->type,
                                              call->op, call->comm);
    case NF_CALL_IREDUCE_SCATTER:
        return nf_real.Ireduce_scatter_block_c(call->send, call->receive, call->count, call->type,
                                               call->op, call->comm, call->request);
    case NF_CALL_IALLGATHER:
        return nf_real.Iallgather_c(call->send, call->send_count, call->send_type, call->receive,
                                    call->count, call->type, call->comm, call->request);
    case NF_CALL_BCAST:
        return nf_real.Bcast_c(call->receive, call->count, call->type, call->root, call->comm);
    default:
        return nf_real.Allgather_c(call->send, call->send_count, call->send_type, call->receive,
                                   call->count, call->type, call->comm);
    }
}

int nf_call_by_mpi(const struct nf_call *call)
{
    int count = (int)call->count;
    int send_count = (int)call->send_count;

    if (count != call->count || (send_count != call->send_count && call->send != MPI_IN_PLACE))
        return with_large_counts(call);
    switch (call->kind) {
    case NF_CALL_ALLREDUCE:
        return nf_real.Allreduce(call->send, call->receive, count, call->type, call->op,
                                 call->comm);
    case NF_CALL_IALLREDUCE:
        return nf_real.Iallreduce(call->send, call->receive, count, call->type, call->op,
                                  call->comm, call->request);
    case NF_CALL_REDUCE:
        return nf_real.Reduce(call->send, call->receive, count, call->type, call->op, call->root,
                              call->comm);
    case NF_CALL_REDUCE_SCATTER:
        return nf_real.Reduce_scatter_block(call->send, call->receive, count, call->type, call->op,
                                            call->comm);
    case NF_CALL_IREDUCE_SCATTER:
        return nf_real.Ireduce_scatter_block(call->send, call->receive, count, call->type, call->op,
                                             call->comm, call->request);
    case NF_CALL_IALLGATHER:
        return nf_real.Iallgather(call->send, send_count, call->send_type, call->receive, count,
                                  call->type, call->comm, call->request);
    case NF_CALL_BCAST:
        return nf_real.Bcast(call->receive, count, call->type, call->root, call->comm);
    case NF_CALL_ALLGATHER:
        return nf_real.Allgather(call->send, send_count, call->send_type, call->receive, count,
                                 call->type, call->comm);
    default:
        return nf_real.Barrier(call->comm);
    }
}
