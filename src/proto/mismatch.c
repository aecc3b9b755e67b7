#include "proto/mismatch.h"

#include "proto/sparse.h"

#include <inttypes.h>

#define OR_REFUSED ", or one had this or an earlier call refused"

/* Where values are recoded, a header's type and operator are not the caller's. */
static bool may_be_recoded(const struct nf_mismatch *record, const struct nf_plan *plan)
{
    return record->claims[0].op == NF_OP_LONG_SUM || record->claims[1].op == NF_OP_LONG_SUM ||
           nf_may_recode(plan->modes, NETFOLD_FLOAT32, NETFOLD_SUM);
}

/* The signature holds the other arguments only as a hash. So a rank can name only its own. */
static void name_arguments(const struct nf_operation *operation, const struct nf_plan *plan,
                           uint32_t own_rank, struct nf_error *error)
{
    const struct nf_sparse *sparse = operation->sparse;

    if (sparse)
        nf_error_set(error, NETFOLD_ERR_MISMATCH,
                     "the length, width, type or operator (rank %u passed %" PRIu64 ", %" PRIu64
                     ", %s and %s)" OR_REFUSED,
                     own_rank, sparse->length, sparse->rows.width, nf_type_name(sparse->rows.type),
                     nf_op_name(sparse->op));
    else if (may_be_recoded(&operation->mismatch, plan))
        nf_error_set(error, NETFOLD_ERR_MISMATCH,
                     "the count, type, operator or root (rank %u passed %" PRIu64
                     ", %s, %s and %u)" OR_REFUSED,
                     own_rank, operation->count, nf_type_name(operation->type),
                     nf_catalog_name(plan->catalog, operation->op), operation->root);
    else if (operation->collective == NF_BY_KEY)
        nf_error_set(error, NETFOLD_ERR_MISMATCH, "the root (rank %u passed %u)" OR_REFUSED,
                     own_rank, operation->root);
    else if (operation->collective == NF_REDUCE || operation->collective == NF_BROADCAST)
        nf_error_set(error, NETFOLD_ERR_MISMATCH,
                     "the count or the root (rank %u passed %" PRIu64 " and %u)" OR_REFUSED,
                     own_rank, operation->count, operation->root);
    else
        nf_error_set(error, NETFOLD_ERR_MISMATCH,
                     "the count (rank %u passed %" PRIu64 ")" OR_REFUSED, own_rank,
                     operation->count);
    if (!sparse && operation->salt != 0)
        nf_error_set(error, NETFOLD_ERR_MISMATCH, "the shape or %s", error->message);
}

static uint32_t rank_of(const struct nf_operation *operation, const struct nf_plan *plan,
                        const struct nf_claim *claim)
{
    if (operation->mismatch_lane == NF_ABSENT)
        return claim->child;
    return nf_plan_rank_below(plan, operation->mismatch_lane, operation->mismatch.participant,
                              operation->mismatch.level, claim->child);
}

void nf_mismatch_explain(const struct nf_operation *operation, const struct nf_plan *plan,
                         uint32_t own_rank, struct nf_error *error)
{
    const struct nf_mismatch *record = &operation->mismatch;
    bool swap = record->claims[0].child > record->claims[1].child;
    const struct nf_claim *a = &record->claims[swap];
    const struct nf_claim *b = &record->claims[!swap];
    uint32_t rank_a = rank_of(operation, plan, a);
    uint32_t rank_b = rank_of(operation, plan, b);

    if (record->collectives[0] != record->collectives[1])
        nf_error_set(error, NETFOLD_ERR_MISMATCH, "the collective: %s and %s" OR_REFUSED,
                     nf_collective_name(record->collectives[swap]),
                     nf_collective_name(record->collectives[!swap]));
    else if (a->type != b->type && !may_be_recoded(record, plan))
        nf_error_set(error, NETFOLD_ERR_MISMATCH, "the type: %s and %s", nf_type_name(a->type),
                     nf_type_name(b->type));
    else if (a->op != b->op && !may_be_recoded(record, plan))
        nf_error_set(error, NETFOLD_ERR_MISMATCH, "the operator: %s and %s",
                     nf_catalog_name(plan->catalog, a->op), nf_catalog_name(plan->catalog, b->op));
    else
        name_arguments(operation, plan, own_rank, error);
    nf_error_set(error, NETFOLD_ERR_MISMATCH,
                 "in call %" PRIu64 ", rank %u and rank %u disagree on %s", operation->number,
                 rank_a, rank_b, error->message);
}
