#include "base/numbers.h"
#include "proto/rules.h"
#include "reduce/pairwise.h"
#include "reduce/quantized.h"

#include <string.h>

#define PREFETCH_SLOTS 2 /* How far ahead. */

_Static_assert(NF_BLOCK_MAX <= NF_PAIRWISE_BYTES_MAX, "a block can be folded in order");

static struct nf_claim claim_of(const struct nf_header *header, unsigned child)
{
    return (struct nf_claim){header->signature, header->op, header->type, (uint8_t)child};
}

/* ---- Ordered blocks ---- */

/* The totals of 16-bit floats are float32, so each half of such a block takes a workspace. A
 * quantized block takes one for the even children, and one for the odd. */
static uint32_t workspaces_for(const struct nf_header *header, const struct nf_fold *fold)
{
    return nf_type_is_quantized(header->type) || fold->kernels->widen ? 2 : 1;
}

static void take_workspaces(struct nf_node *node, struct nf_slot *slot, uint32_t count)
{
    while (slot->workspace_count < count)
        slot->workspaces[slot->workspace_count++] =
            (uint16_t)node->free_workspaces[--node->free_count];
}

/* Returns the pairwise tree as it is before the current child is counted. */
static struct nf_pairwise tree_of(struct nf_node *node, const struct nf_slot *slot,
                                  const struct nf_fold *fold, uint32_t index)
{
    size_t row = (size_t)slot->workspaces[index] * nf_pairwise_pairs(node->config.children);

    return (struct nf_pairwise){
        fold,       &node->buffers,           node->held + row, node->config.children,
        slot->seen, slot->giving & slot->seen};
}

static void free_workspaces(struct nf_node *node, struct nf_slot *slot)
{
    while (slot->workspace_count > 0) {
        struct nf_pairwise tree = tree_of(node, slot, NULL, --slot->workspace_count);

        nf_pairwise_release(&tree);
        node->free_workspaces[node->free_count++] = slot->workspaces[slot->workspace_count];
    }
}

/* Returns the byte offset in the payload of the elements of a slot's first or second workspace. */
static uint32_t part_offset(const struct nf_node *node, const struct nf_slot *slot, uint32_t index)
{
    return (uint32_t)nf_min(index * node->config.block / 2, slot->length);
}

/* Points the fold at the elements of a slot's first or second workspace. */
static void bind_part(struct nf_fold *fold, const struct nf_node *node, const struct nf_slot *slot,
                      uint32_t index)
{
    uint32_t offset = part_offset(node, slot, index);

    if (slot->workspace_count > 1)
        fold->count = (part_offset(node, slot, index + 1) - offset) / sizeof(uint16_t);
    fold->value = (char *)(nf_slot_packet(node, slot) + 1) + offset;
}

/* `payload` is NULL for a bare header, which may be all that its neighbours' totals wait for. */
static void fold_in_order(struct nf_node *node, const struct nf_slot *slot, struct nf_fold *fold,
                          const struct nf_header *header, const char *payload)
{
    for (uint32_t i = 0; i < slot->workspace_count; i++) {
        struct nf_pairwise tree = tree_of(node, slot, fold, i);

        bind_part(fold, node, slot, i);
        nf_pairwise_add(&tree, header->child, payload ? payload + part_offset(node, slot, i) : NULL,
                        header->weight);
    }
}

/* ---- Quantized blocks ---- */

static bool is_quantized(const struct nf_header *header)
{
    return nf_type_is_quantized(header->type) && !(header->flags & NF_MISMATCH);
}

/* A quantized payload is smaller than a running total. So each child's is kept as it came, and all
 * are folded in one pass at the end. */
static void keep_payload(struct nf_node *node, const struct nf_slot *slot,
                         const struct nf_packet *packet)
{
    uint32_t child = packet->header.child;
    struct nf_pairwise tree = tree_of(node, slot, NULL, child % 2);

    memcpy(nf_pairwise_take_buffer(&tree, child / 2), packet->payload, packet->length);
}

static void fold_kept(struct nf_node *node, const struct nf_slot *slot, bool is_last)
{
    struct nf_header *header = nf_slot_packet(node, slot);
    const void *blocks[NF_CHILDREN_MAX];
    struct nf_quantized_inputs inputs = {blocks, 0, slot->length, header->type};

    for (uint64_t left = slot->giving; left; left &= left - 1) {
        uint32_t child = (uint32_t)__builtin_ctzll(left);
        struct nf_pairwise tree = tree_of(node, slot, NULL, child % 2);

        blocks[inputs.count++] = nf_pairwise_buffer(&tree, child / 2);
    }
    nf_quantized_fold(node->kernels, header + 1, &inputs,
                      is_last && header->op == NETFOLD_AVG ? slot->weight : 1);
}

/* ---- Any dense block ---- */

/* From here on the slot only counts its children, and the record is its result. */
static void store_mismatch(struct nf_node *node, struct nf_slot *slot, const void *record)
{
    struct nf_header *header = nf_slot_packet(node, slot);

    free_workspaces(node, slot);
    header->flags |= NF_MISMATCH;
    slot->length = sizeof(struct nf_mismatch);
    memcpy(header + 1, record, slot->length);
}

/* Points the fold at the buffers of a slot that is not folded in order. */
static void bind_buffers(struct nf_fold *fold, const struct nf_node *node,
                         const struct nf_slot *slot)
{
    fold->value = nf_slot_packet(node, slot) + 1;
    fold->wide = nf_node_workspace(node, slot->sequence);
}

/* A bare header needs no fold, so it may name an operator that this node lacks. */
static bool choose(struct nf_fold *fold, const struct nf_node *node, const struct nf_header *header,
                   uint32_t length)
{
    if (length == 0 || header->flags & NF_MISMATCH)
        return true;
    if (is_quantized(header)) {
        fold->count = length;
        return nf_op_sums(header->op) && header->flags & NF_ORDERED;
    }
    if (!nf_fold_choose(fold, node->kernels, node->config.catalog, header->type, header->op))
        return false;
    fold->count = length / fold->size;
    return length % fold->size == 0;
}

static void fold_payload(struct nf_node *node, struct nf_slot *slot, struct nf_fold *fold,
                         const struct nf_packet *packet)
{
    const struct nf_header *header = &packet->header;
    bool is_first = slot->giving == 0;

    nf_slot_give(slot, header, packet->length);
    node->counters->folded_bytes += packet->length;
    if (header->flags & NF_ORDERED) {
        take_workspaces(node, slot, workspaces_for(header, fold));
        if (is_quantized(header))
            keep_payload(node, slot, packet);
        else
            fold_in_order(node, slot, fold, header, packet->payload);
        return;
    }
    bind_buffers(fold, node, slot);
    (is_first ? nf_fold_first : nf_fold_next)(fold, packet->payload, header->weight);
}

static void fold_nothing(struct nf_node *node, const struct nf_slot *slot,
                         const struct nf_header *header)
{
    struct nf_fold fold = {0};

    if (slot->workspace_count > 0 && !is_quantized(header) &&
        choose(&fold, node, header, slot->length) && fold.count > 0)
        fold_in_order(node, slot, &fold, header, NULL);
}

static void absorb(struct nf_node *node, struct nf_slot *slot, struct nf_fold *fold,
                   const struct nf_packet *packet)
{
    const struct nf_header *header = &packet->header;
    struct nf_header *first = nf_slot_packet(node, slot);

    nf_slot_announce(slot, first, header);
    if (first->flags & NF_MISMATCH)
        return;
    if (header->flags & NF_MISMATCH) {
        store_mismatch(node, slot, packet->payload);
    } else if (slot->seen && !nf_slot_agrees(slot, first, header, packet->length)) {
        struct nf_mismatch record = {
            .participant = node->config.participant,
            .level = (uint16_t)node->config.level,
            .claims = {claim_of(first, slot->first_child), claim_of(header, header->child)},
            .collectives = {first->collective, header->collective},
        };
        node->counters->mismatches++;
        store_mismatch(node, slot, &record);
    } else if (packet->length > 0) {
        fold_payload(node, slot, fold, packet);
    } else {
        fold_nothing(node, slot, header);
    }
}

static void finish_fold(struct nf_node *node, const struct nf_slot *slot, struct nf_fold *fold,
                        bool is_last)
{
    if (is_quantized(nf_slot_packet(node, slot))) {
        fold_kept(node, slot, is_last);
        return;
    }
    for (uint32_t i = 0; i < slot->workspace_count; i++) {
        struct nf_pairwise tree = tree_of(node, slot, fold, i);

        bind_part(fold, node, slot, i);
        fold->wide = nf_pairwise_total(&tree, 0);
        nf_fold_finish(fold, slot->weight, is_last);
    }
    if (slot->workspace_count == 0) {
        bind_buffers(fold, node, slot);
        nf_fold_finish(fold, slot->weight, is_last);
    }
}

static void complete(struct nf_node *node, struct nf_slot *slot)
{
    struct nf_fold fold = {0};

    if (choose(&fold, node, nf_slot_packet(node, slot), slot->length) && fold.count > 0) {
        finish_fold(node, slot, &fold, node->config.root || node->config.finishes);
        slot->weight = node->config.finishes ? 1 : slot->weight;
    }
    free_workspaces(node, slot);
    nf_slot_complete(node, slot);
}

/* Ranks keep within the pool, unless they disagree on the operation. */
static bool lacks_workspace(const struct nf_node *node, const struct nf_slot *slot,
                            const struct nf_header *header, const struct nf_fold *fold)
{
    const struct nf_header *first = nf_slot_packet(node, slot);

    return header->flags & NF_ORDERED && fold->count > 0 &&
           node->free_count + slot->workspace_count < workspaces_for(header, fold) &&
           (!slot->seen ||
            (!(first->flags & NF_MISMATCH) && nf_slot_agrees(slot, first, header, 0)));
}

/* A child's blocks come in runs, and the first to reach a slot finds it out of the cache. */
static inline __attribute__((always_inline)) void prefetch_slot(const struct nf_node *node,
                                                                uint32_t sequence, uint32_t length)
{
    const char *packet = (const char *)nf_slot_packet(node, nf_slot_of(node, sequence));

    for (uint32_t at = 0; at < NF_HEADER_SIZE + length; at += NF_CACHE_LINE)
        __builtin_prefetch(packet + at, 1);
}

enum nf_verdict nf_node_fold(struct nf_node *node, struct nf_slot *slot,
                             const struct nf_packet *packet, const struct nf_route *from)
{
    const struct nf_header *header = &packet->header;
    struct nf_fold fold = {0};

    if (packet->length > node->config.block || !choose(&fold, node, header, packet->length) ||
        (fold.count > 0 && header->weight == 0))
        return NF_MALFORMED;
    if (fold.count > 0 && is_quantized(header) &&
        !nf_quantized_is_valid(header->type, packet->payload, packet->length))
        return NF_MALFORMED;
    if (header->sequence != slot->sequence)
        *slot = (struct nf_slot){.sequence = header->sequence};
    if (slot->slots > 0)
        return NF_MALFORMED;
    if (slot->seen >> header->child & 1)
        return NF_DUPLICATE;
    if (lacks_workspace(node, slot, header, &fold))
        return NF_STALE;
    prefetch_slot(node, header->sequence + PREFETCH_SLOTS, slot->seen ? 0 : packet->length);
    nf_node_note_child(node, header, from);
    absorb(node, slot, &fold, packet);
    nf_slot_count(slot, header);
    if (slot->seen == node->everyone)
        complete(node, slot);
    return NF_ACCEPTED;
}

/* ---- Two roots ---- */

void nf_node_make_twin(struct nf_node *node)
{
    node->is_twin = true;
}

void nf_node_pass_over(struct nf_node *node, uint32_t sequence)
{
    struct nf_slot *slot = nf_slot_of(node, sequence);

    if (!nf_slot_serves(node, slot, sequence))
        return;
    free_workspaces(node, slot);
    *slot = (struct nf_slot){.sequence = sequence + 2 * node->config.window};
}
