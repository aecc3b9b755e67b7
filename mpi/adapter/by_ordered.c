/* Carries out a call that folds floats over MPI's messages, in netfold's order. */
#include "base/floats.h"
#include "base/numbers.h"
#include "device.h"
#include "group.h"
#include "ordered.h"
#include "world.h"

#include <string.h>

/* A large vector goes in pieces, so that the parts stay in the cache. */
#define PIECE_BYTES NF_MIB
#define PIECE_BYTES_FOR_A_RANK (32 * NF_KIB)

/* An allreduce takes fewer messages than each rank's sending to every other. */
static void reduce_scatter_small(struct nf_ordered *fold, const struct nf_group *group)
{
    char total[NF_DOUBLING_BYTES_MAX];
    struct nf_ordered whole = *fold;

    whole.count *= (size_t)group->size;
    whole.output = total;
    nf_ordered_allreduce_small(&whole);
    nf_ordered_check(fold, whole.error);
    memcpy(fold->output, total + (size_t)group->rank * nf_ordered_bytes(fold),
           nf_ordered_bytes(fold));
}

static void fold_piece(struct nf_ordered *fold, const struct nf_call *call,
                       const struct nf_group *group)
{
    uint64_t size = nf_group_vector_size(group, call);
    bool small = size <= NF_DOUBLING_BYTES_MAX && !(nf_world.halving_sizes & nf_power_above(size));

    if (call->kind == NF_CALL_REDUCE_SCATTER && small)
        reduce_scatter_small(fold, group);
    else if (call->kind == NF_CALL_REDUCE_SCATTER)
        nf_ordered_reduce_scatter(fold, call->size);
    else if (small)
        nf_ordered_allreduce_small(fold);
    else
        nf_ordered_allreduce_large(fold);
}

static bool any_has_device_memory(const struct nf_call *call, const struct nf_group *group)
{
    int found = nf_device_memory_in(call, group);

    nf_real.Allreduce(MPI_IN_PLACE, &found, 1, MPI_INT, MPI_LOR, call->comm);
    return found;
}

int nf_call_by_ordered(const struct nf_call *call, struct nf_group *group)
{
    unsigned part = nf_type_part(call->element);
    const struct nf_type_kernels *kernels = &nf_kernels_fastest()->of[part];
    size_t piece = nf_max(PIECE_BYTES, PIECE_BYTES_FOR_A_RANK * (size_t)group->size);
    struct nf_ordered fold = {
        .tree = nf_group_tree(group),
        .combine = kernels->fold[call->fold],
        .combine_on_the_left = kernels->fold_on_the_left[call->fold],
        .element = nf_type_size(part),
    };

    if (nf_world.gpus && any_has_device_memory(call, group))
        return nf_call_by_mpi(call);
    if (!fold.tree)
        return nf_world_raise(call->comm, MPI_ERR_NO_MEM);
    if (call->kind == NF_CALL_REDUCE_SCATTER)
        piece /= (size_t)group->size;
    uint64_t mode = nf_float_mode_swap(NF_FLOAT_MODE_DEFAULT);
    for (size_t done = 0; done < call->size && !fold.error; done += nf_ordered_bytes(&fold)) {
        fold.count = nf_min(piece, call->size - done) / fold.element;
        fold.input = (const char *)nf_call_input(call) + done;
        fold.output = (char *)call->receive + done;
        fold_piece(&fold, call, group);
    }
    nf_float_mode_swap(mode);
    return nf_world_raise(call->comm, fold.error);
}
