/* In a reduce-scatter through aggregators, a rank need not send the segment that it takes itself.
 * It gets the total of the other ranks, and folds its own part in last. That saves one part in n of
 * what it sends, but it changes the order of the fold, so it is done only where no bit depends on
 * that. Otherwise the subtrees format can still keep a part of the segment. */
#ifndef NF_PROTO_OWN_SEGMENT_H
#define NF_PROTO_OWN_SEGMENT_H

#include "proto/lane.h"
#include "reduce/fold.h"

/* Whether an operation that has its format and its set can keep the ranks' own segments. */
bool nf_own_segment_can_stay(const struct nf_operation *operation, const struct nf_plan *plan);

/* Whether such an operation, which must keep its order, can take the subtrees format. */
bool nf_operation_takes_subtrees(const struct nf_operation *operation, const struct nf_plan *plan);

/* Whether any operation may do so on this lane. */
bool nf_lane_takes_subtrees(const struct nf_plan *plan, uint32_t lane);

/* Whether some rank keeps its part of the block. All ranks find the same. The lead block is sent as
 * usual, so that a mismatch names the caller's operator. */
static inline bool nf_block_has_keeper(const struct nf_block *block)
{
    const struct nf_operation *operation = block->operation;
    struct nf_span bytes = block->descriptor.bytes;

    return operation->keeps_own && !block->lead &&
           bytes.first % operation->segment + nf_span_size(bytes) <= operation->segment;
}

/* Whether this rank does. */
static inline bool nf_block_is_kept(const struct nf_block *block)
{
    return nf_block_has_keeper(block) &&
           nf_operation_wants(block->operation, block->descriptor.bytes);
}

/* Folds this rank's part with the others' total, as the root would have done. All three buffers
 * have `length` bytes, and `result` must be aligned. */
void nf_own_segment_fold(const struct nf_plan *plan, unsigned type, unsigned op, void *result,
                         const void *others, const void *own, uint32_t length);

#endif
