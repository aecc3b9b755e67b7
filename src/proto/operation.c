#include "proto/operation.h"

#include "reduce/types.h"

#include <inttypes.h>
#include <string.h>

#define TURN_BLOCKS 64 /* of one segment, before the next has its turn: a whole batch */

uint32_t nf_operation_segments(const struct nf_operation *operation, uint32_t ranks)
{
    bool segmented =
        operation->collective == NF_REDUCE_SCATTER || operation->collective == NF_ALLGATHER;

    return segmented ? ranks : 1;
}

void nf_operation_lay_out(struct nf_operation *operation, uint32_t rank, uint32_t ranks)
{
    uint64_t segment = operation->count * nf_type_size(operation->type);
    struct nf_span own = {rank * segment, (rank + 1) * segment};

    operation->segment = segment;
    operation->bytes = segment * nf_operation_segments(operation, ranks);
    operation->gives = operation->takes = (struct nf_span){0, operation->bytes};
    if (operation->collective == NF_REDUCE && rank != operation->root)
        operation->takes.end = 0;
    else if (operation->collective == NF_BROADCAST && rank != operation->root)
        operation->gives.end = 0;
    else if (operation->collective == NF_REDUCE_SCATTER)
        operation->takes = own;
    else if (operation->collective == NF_ALLGATHER)
        operation->gives = own;
}

/* Calls with the same number that differ only in the root, or only in a count below 2^32, never
 * share a signature by chance. */
static uint32_t signature_of(const struct nf_operation *operation, uint64_t number)
{
    uint64_t count = operation->count;

    return (uint32_t)(count + nf_mix(nf_mix(number) + (count >> 32))) +
           operation->root * UINT32_C(0x9e3779b1);
}

void nf_operation_prepare(struct nf_operation *operation, const struct nf_plan *plan,
                          uint64_t number)
{
    uint64_t bytes = operation->bytes;
    const struct nf_plan_set *set = plan->sets;

    while (bytes > set->bytes_max && set < &plan->sets[plan->set_count - 1])
        set++;
    operation->state = NF_RUNNING;
    operation->next = NULL;
    operation->set = set;
    operation->total_share = 0;
    for (uint32_t lane = 0; lane < plan->lane_count; lane++)
        operation->total_share += set->shares[lane];
    operation->signature = signature_of(operation, number);
    operation->number = number;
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

struct nf_span nf_operation_stripe(const struct nf_operation *operation, uint32_t lane)
{
    uint64_t before = 0;

    for (uint32_t earlier = 0; earlier < lane; earlier++)
        before += operation->set->shares[earlier];
    return (struct nf_span){
        .first = lane == NF_LEAD_LANE ? 0 : boundary(operation, before),
        .end = boundary(operation, before + operation->set->shares[lane]),
    };
}

/* The segments in a stripe take turns. In their own order, one rank's link would idle at a time. */
uint64_t nf_operation_block(const struct nf_operation *operation, struct nf_span stripe,
                            uint64_t sent)
{
    if (operation->segment == operation->bytes)
        return stripe.first + sent;
    uint64_t segment = nf_max(operation->blocks / (operation->bytes / operation->segment), 1);
    uint64_t parts = nf_max((nf_span_size(stripe) + segment / 2) / segment, 1);
    uint64_t part_size = nf_span_size(stripe) / parts / TURN_BLOCKS * TURN_BLOCKS;
    uint64_t turn = sent / TURN_BLOCKS;

    if (sent >= parts * part_size)
        return stripe.first + sent;
    return stripe.first + turn % parts * part_size + turn / parts * TURN_BLOCKS +
           sent % TURN_BLOCKS;
}

/* The caller's vector is rarely in the cache, so fetch the place of the block after next. */
void nf_operation_store(const struct nf_operation *operation, struct nf_span bytes,
                        const void *result)
{
    struct nf_span taken = nf_span_meet(bytes, operation->takes);
    uint64_t size = nf_span_size(taken);

    if (size == 0)
        return;
    char *place = (char *)operation->output + (taken.first - operation->takes.first);
    const char *source = (const char *)result + (taken.first - bytes.first);
    if (place == source)
        return;
    for (uint64_t at = 2 * size; at < nf_min(3 * size, operation->takes.end - taken.first);
         at += NF_CACHE_LINE)
        __builtin_prefetch(place + at, 1);
    memcpy(place, source, size);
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
    bool rooted = operation->collective == NF_REDUCE || operation->collective == NF_BROADCAST;

    if (record->collectives[0] != record->collectives[1])
        nf_error_set(error, NETFOLD_ERR_MISMATCH, "the collective: %s and %s",
                     nf_collective_name(record->collectives[swap]),
                     nf_collective_name(record->collectives[!swap]));
    else if (a->type != b->type)
        nf_error_set(error, NETFOLD_ERR_MISMATCH, "the type: %s and %s", nf_type_name(a->type),
                     nf_type_name(b->type));
    else if (a->op != b->op)
        nf_error_set(error, NETFOLD_ERR_MISMATCH, "the operator: %s and %s", nf_op_name(a->op),
                     nf_op_name(b->op));
    else if (rooted)
        nf_error_set(error, NETFOLD_ERR_MISMATCH,
                     "the count or the root (rank %u passed %" PRIu64
                     " and %u), or one had an earlier call refused",
                     own_rank, operation->count, operation->root);
    else
        nf_error_set(error, NETFOLD_ERR_MISMATCH,
                     "the count (rank %u passed %" PRIu64 "), or one had an earlier call refused",
                     own_rank, operation->count);
    nf_error_set(error, NETFOLD_ERR_MISMATCH,
                 "in call %" PRIu64 ", rank %u and rank %u disagree on %s", operation->number,
                 rank_a, rank_b, error->message);
}
