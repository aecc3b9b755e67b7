/* A duplex reduce-scatter whose bits depend on the order of the fold.
 *
 * A rank cannot fold its own part in last. But on the way from its leaf to the root of the pairwise
 * tree, it meets one subtree at each level. Given their totals, it can fold its part in where it
 * belongs. So a kept block takes a slot for each level, to which only that subtree's ranks give.
 * Nodes pass over the others' bare headers, and need not know.
 *
 * A kept block spares the rank one block on the way up, and costs it one more on the way down for
 * each level but the first. With one block in `levels` kept, an allgather beside it leaves both
 * ways the same load. */
#include "proto/own_segment.h"

#include <string.h>

/* Each turn of blocks has its plain ones first, and then the slots of the kept ones, by level. */
struct turn {
    uint32_t levels;
    uint32_t kept;
    uint32_t plain;
    uint32_t slots;
};

static struct turn turn_of(const struct nf_lane *lane)
{
    uint32_t levels = 32 - (uint32_t)__builtin_clz(lane->plan->ranks - 1);
    uint32_t kept = NF_DEALT_TURN / levels;
    uint32_t plain = NF_DEALT_TURN - kept;

    return (struct turn){levels, kept, plain, plain + kept * levels};
}

/* The blocks after the last whole turn are plain. */
static uint64_t begin(struct nf_lane *lane)
{
    struct turn turn = turn_of(lane);
    uint64_t blocks = nf_format_plain.begin(lane);
    uint64_t further = blocks / NF_DEALT_TURN * (turn.slots - NF_DEALT_TURN);

    lane->slots_percent = 100 * turn.slots / NF_DEALT_TURN;
    lane->operation->missing += further;
    return blocks + further;
}

static enum nf_workspace_use workspace_use(const struct nf_operation *operation)
{
    return nf_format_plain.workspace_use(operation);
}

static bool peek(struct nf_lane *lane, struct nf_block_descriptor *descriptor)
{
    struct turn turn = turn_of(lane);
    uint64_t turns = lane->sent / turn.slots;
    uint32_t index = (uint32_t)(lane->sent % turn.slots);

    if (index >= turn.plain && turns < nf_span_size(lane->stripe) / NF_DEALT_TURN) {
        descriptor->level = 1 + (index - turn.plain) / turn.kept;
        index = turn.plain + (index - turn.plain) % turn.kept;
    }
    descriptor->bytes =
        nf_operation_block(lane->operation, lane->stripe, turns * NF_DEALT_TURN + index);
    return true;
}

/* Returns the ranks that the keeper's total meets at a level. An odd one out meets none. */
static struct nf_span subtree_of(const struct nf_lane *lane, const struct nf_block *block,
                                 uint32_t level)
{
    uint64_t keeper = block->descriptor.bytes.first / block->operation->segment;
    uint64_t width = UINT64_C(1) << (level - 1);
    uint64_t first = (keeper ^ width) & ~(width - 1);

    return nf_span_intersect((struct nf_span){first, first + width},
                             (struct nf_span){0, lane->plan->ranks});
}

static void pack(const struct nf_lane *lane, const struct nf_block *block,
                 struct nf_packet_buffer *packet)
{
    const struct nf_operation *operation = block->operation;

    nf_format_plain.pack(lane, block, packet);
    if (block->descriptor.level == 0)
        return;
    struct nf_span subtree = subtree_of(lane, block, block->descriptor.level);
    if (operation->rank < subtree.first || operation->rank >= subtree.end)
        packet->send.length = 0;
    if (operation->op == NETFOLD_AVG)
        packet->header.op = NETFOLD_SUM; /* The keeper divides. */
}

/* A block's slots are less than W apart, so its totals are folded before they are overwritten. */
static size_t place_of(const struct nf_lane *lane, uint32_t sequence)
{
    return sequence & (2 * lane->window - 1);
}

static char *total_at(const struct nf_lane *lane, uint32_t sequence)
{
    return lane->subtotals + place_of(lane, sequence) * lane->plan->block;
}

/* The lower ranks are the left operand, and the outcome takes that one's place. */
static void fold_subtrees(const struct nf_lane *lane, const struct nf_block *block, uint32_t first)
{
    const struct nf_operation *operation = block->operation;
    struct nf_span bytes = block->descriptor.bytes;
    struct turn turn = turn_of(lane);
    _Alignas(NF_CACHE_LINE) char own[NF_BLOCK_MAX];
    struct nf_fold fold;

    if (!nf_fold_choose(&fold, nf_kernels_fastest(), NULL, operation->type, operation->op))
        return; /* The call's arguments have been checked. */
    fold.count = nf_span_size(bytes) / fold.size;
    fold.value = memcpy(own, (const char *)operation->input + bytes.first, nf_span_size(bytes));
    for (uint32_t level = 1; level <= turn.levels; level++) {
        struct nf_span subtree = subtree_of(lane, block, level);
        char *total = total_at(lane, first + (level - 1) * turn.kept);

        if (nf_span_size(subtree) == 0)
            continue;
        if (subtree.first < operation->rank) {
            fold.combine(total, fold.value, fold.count);
            fold.value = total;
        } else {
            fold.combine(fold.value, total, fold.count);
        }
    }
    nf_fold_finish(&fold, lane->plan->ranks, true);
    nf_operation_store(operation, bytes, fold.value);
}

/* A block's totals may come in any order. They are counted at its first slot. */
static bool unpack(const struct nf_lane *lane, const struct nf_block *block,
                   const struct nf_packet *result)
{
    struct nf_span bytes = block->descriptor.bytes;
    uint32_t level = block->descriptor.level;

    if (level == 0 || !nf_operation_wants(block->operation, bytes))
        return nf_format_plain.unpack(lane, block, result);
    bool is_empty = nf_span_size(subtree_of(lane, block, level)) == 0;
    if (result->length != (is_empty ? 0 : nf_span_size(bytes)))
        return false;
    if (!is_empty)
        memcpy(total_at(lane, result->header.sequence), result->payload, result->length);
    struct turn turn = turn_of(lane);
    uint32_t first = result->header.sequence - (level - 1) * turn.kept;
    uint8_t *count = &lane->subtotal_counts[place_of(lane, first)];
    if (++*count == turn.levels) {
        *count = 0;
        fold_subtrees(lane, block, first);
    }
    return true;
}

const struct nf_payload_format nf_format_subtrees = {
    .begin = begin,
    .workspace_use = workspace_use,
    .peek = peek,
    .pack = pack,
    .unpack = unpack,
};
