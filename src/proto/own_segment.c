#include "proto/own_segment.h"

/* With more ranks, the subtrees format would save no more than its headers cost. */
#define SUBTREES_RANKS_MAX 8

/* The others' total of 16-bit floats would be rounded once more, and so would a quantized one. */
static bool folds_in_any_order(const struct nf_operation *operation)
{
    if (operation->codec)
        return operation->codec->op != NF_CALLERS_OP;
    return !operation->ordered && !nf_type_is_half(operation->type);
}

/* One rank may prepare an operation before a failover, and another after it. They must agree. */
static bool is_offloaded(const struct nf_operation *operation, const struct nf_plan *plan)
{
    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        if (nf_operation_share(operation, lane) > 0 && !plan->lanes[lane].stands_in &&
            !nf_plan_has_aggregator(plan, lane))
            return false;
    }
    return true;
}

/* Where ranks share a machine, its link would still carry the others' total. */
bool nf_own_segment_can_stay(const struct nf_operation *operation, const struct nf_plan *plan)
{
    return operation->collective == NF_REDUCE_SCATTER && operation->segment >= operation->stride &&
           plan->ranks > 1 && folds_in_any_order(operation) && is_offloaded(operation, plan) &&
           nf_plan_machine_count(plan) == plan->ranks;
}

bool nf_lane_takes_subtrees(const struct nf_plan *plan, uint32_t lane)
{
    if (plan->ranks > SUBTREES_RANKS_MAX || nf_plan_machine_count(plan) < plan->ranks ||
        plan->lanes[lane].window < NF_DEALT_TURN)
        return false;
    for (const struct nf_plan_set *set = plan->sets; set < plan->sets + plan->set_count; set++) {
        if (set->duplex && !(set->excluded >> NF_REDUCE_SCATTER & 1) && set->shares[lane] > 0)
            return true;
    }
    return false;
}

bool nf_operation_takes_subtrees(const struct nf_operation *operation, const struct nf_plan *plan)
{
    if (!operation->duplex || operation->collective != NF_REDUCE_SCATTER || !operation->ordered ||
        operation->segment_blocks == 0 || operation->op >= NF_OP_COUNT ||
        nf_type_is_half(operation->type))
        return false;
    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        if (nf_operation_share(operation, lane) > 0 && !nf_lane_takes_subtrees(plan, lane))
            return false;
    }
    return true;
}

void nf_own_segment_fold(const struct nf_plan *plan, unsigned type, unsigned op, void *result,
                         const void *others, const void *own, uint32_t length)
{
    struct nf_fold fold;

    if (!nf_fold_choose(&fold, nf_kernels_fastest(), plan->catalog, type, op))
        return; /* The call's arguments have been checked. */
    fold.count = length / fold.size;
    fold.value = result;
    nf_fold_first(&fold, others, plan->ranks - 1);
    nf_fold_next(&fold, own, 1);
    nf_fold_finish(&fold, plan->ranks, true);
}
