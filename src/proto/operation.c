#include "proto/operation.h"

#include "base/numbers.h"
#include "reduce/types.h"

#include <inttypes.h>

/* Calls with the same number and counts below 2^32 never share a signature by chance. */
static uint32_t signature_of(uint64_t count, uint64_t number)
{
    return (uint32_t)(count + nf_mix(nf_mix(number) + (count >> 32)));
}

void nf_operation_prepare(struct nf_operation *operation, const struct nf_plan *plan,
                          uint64_t number)
{
    uint64_t bytes = operation->count * nf_type_size(operation->type);
    const struct nf_plan_set *set = plan->sets;

    while (bytes > set->bytes_max && set < &plan->sets[plan->set_count - 1])
        set++;
    operation->state = NF_RUNNING;
    operation->next = NULL;
    operation->set = set;
    operation->total_share = 0;
    for (uint32_t lane = 0; lane < plan->lane_count; lane++)
        operation->total_share += set->shares[lane];
    operation->signature = signature_of(operation->count, number);
    operation->number = number;
    operation->bytes = bytes;
    operation->blocks = nf_max(nf_divide_up(bytes, plan->block), 1);
    operation->missing = operation->blocks;
    operation->led = false;
    operation->mismatched = false;
}

/* Where the stripes that together have `share` end. Block 0 is set aside for the lead lane. */
static uint64_t boundary(const struct nf_operation *operation, uint64_t share)
{
    uint64_t striped = operation->blocks - 1;
    uint64_t total = operation->total_share;

    return 1 + striped / total * share + striped % total * share / total;
}

struct nf_stripe nf_operation_stripe(const struct nf_operation *operation, uint32_t lane)
{
    uint64_t before = 0;

    for (uint32_t earlier = 0; earlier < lane; earlier++)
        before += operation->set->shares[earlier];
    return (struct nf_stripe){
        .first = lane == NF_LEAD_LANE ? 0 : boundary(operation, before),
        .end = boundary(operation, before + operation->set->shares[lane]),
    };
}

void nf_operation_explain(const struct nf_operation *operation, const struct nf_plan *plan,
                          uint32_t own_rank, struct nf_error *error)
{
    const struct nf_mismatch *record = &operation->mismatch;
    bool swap = record->claims[0].child > record->claims[1].child;
    const struct nf_claim *a = &record->claims[swap];
    const struct nf_claim *b = &record->claims[!swap];
    uint32_t rank_a = nf_plan_rank_below(plan, operation->mismatch_lane, record->host, a->child);
    uint32_t rank_b = nf_plan_rank_below(plan, operation->mismatch_lane, record->host, b->child);

    if (a->type != b->type)
        nf_error_set(error, NETFOLD_ERR_MISMATCH, "the type: %s and %s", nf_type_name(a->type),
                     nf_type_name(b->type));
    else if (a->op != b->op)
        nf_error_set(error, NETFOLD_ERR_MISMATCH, "the operator: %s and %s", nf_op_name(a->op),
                     nf_op_name(b->op));
    else
        nf_error_set(error, NETFOLD_ERR_MISMATCH,
                     "the count (rank %u passed %" PRIu64 "), or one had an earlier call refused",
                     own_rank, operation->count);
    nf_error_set(error, NETFOLD_ERR_MISMATCH,
                 "in call %" PRIu64 ", rank %u and rank %u disagree on %s", operation->number,
                 rank_a, rank_b, error->message);
}
