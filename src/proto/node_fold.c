#include "proto/rules.h"
#include "reduce/pairwise.h"

#include <string.h>

_Static_assert(NF_BLOCK_MAX <= NF_PAIRWISE_BYTES_MAX, "a block can be folded in order");

static struct nf_claim claim_of(const struct nf_header *header, unsigned child)
{
    return (struct nf_claim){header->signature, header->op, header->type, (uint8_t)child};
}

/* From here on the slot only counts its children, and the record is its result. */
static void store_mismatch(struct nf_node *node, struct nf_slot *slot, const void *record)
{
    struct nf_header *header = nf_slot_packet(node, slot);

    header->flags |= NF_MISMATCH;
    slot->length = sizeof(struct nf_mismatch);
    memcpy(header + 1, record, slot->length);
}

/* Points the fold at the slot's buffers. */
static void aim(struct nf_fold *fold, const struct nf_node *node, const struct nf_slot *slot)
{
    const struct nf_node_config *config = &node->config;
    struct nf_header *header = nf_slot_packet(node, slot);
    uint32_t reach = header->flags & NF_ORDERED
                         ? nf_node_reach(config->window, config->children, fold->kernels->widen)
                         : config->window;

    fold->value = header + 1;
    fold->wide = nf_node_workspace(node, slot->sequence, reach);
}

/* A bare header needs no fold, so it may name an operator that this node lacks. */
static bool choose(struct nf_fold *fold, const struct nf_node *node, const struct nf_header *header,
                   uint32_t length)
{
    if (length == 0 || header->flags & NF_MISMATCH)
        return true;
    if (!nf_fold_choose(fold, node->kernels, node->config.catalog, header->type, header->op))
        return false;
    fold->count = length / fold->size;
    return length % fold->size == 0;
}

static struct nf_pairwise tree_of(const struct nf_node *node, const struct nf_slot *slot,
                                  const struct nf_fold *fold)
{
    return (struct nf_pairwise){fold, node->config.block, node->config.children, slot->seen,
                                slot->giving};
}

static void fold_payload(struct nf_node *node, struct nf_slot *slot, struct nf_fold *fold,
                         const struct nf_packet *packet)
{
    const struct nf_header *header = &packet->header;
    struct nf_pairwise tree = tree_of(node, slot, fold);

    nf_slot_give(slot, header, packet->length);
    node->counters->folded_bytes += packet->length;
    aim(fold, node, slot);
    if (header->flags & NF_ORDERED)
        nf_pairwise_add(&tree, header->child, packet->payload, header->weight);
    else if (!tree.given)
        nf_fold_first(fold, packet->payload, header->weight);
    else
        nf_fold_next(fold, packet->payload, header->weight);
}

/* In a pairwise tree, a bare header may be all that its neighbours' totals wait for. */
static void fold_nothing(const struct nf_node *node, const struct nf_slot *slot,
                         const struct nf_header *header)
{
    struct nf_fold fold = {0};
    struct nf_pairwise tree = tree_of(node, slot, &fold);

    if (header->flags & NF_ORDERED && choose(&fold, node, header, slot->length) && fold.count > 0) {
        aim(&fold, node, slot);
        nf_pairwise_add(&tree, header->child, NULL, 0);
    }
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
    } else if (!nf_slot_agrees(slot, first, header, packet->length)) {
        struct nf_mismatch record = {
            .host = node->config.host,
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

static void complete(struct nf_node *node, struct nf_slot *slot)
{
    const struct nf_header *header = nf_slot_packet(node, slot);
    struct nf_fold fold = {0};

    if (choose(&fold, node, header, slot->length) && fold.count > 0) {
        aim(&fold, node, slot);
        nf_fold_finish(&fold, slot->weight, node->config.root || node->config.finishes);
        slot->weight = node->config.finishes ? 1 : slot->weight;
    }
    nf_slot_complete(node, slot, false);
}

enum nf_verdict nf_node_fold(struct nf_node *node, struct nf_slot *slot,
                             const struct nf_packet *packet, const struct nf_route *from)
{
    const struct nf_header *header = &packet->header;
    struct nf_fold fold = {0};

    if (packet->length > node->config.block || !choose(&fold, node, header, packet->length) ||
        (fold.count > 0 && header->weight == 0))
        return NF_MALFORMED;
    if (header->sequence != slot->sequence)
        *slot = (struct nf_slot){.sequence = header->sequence};
    if (slot->slots > 0)
        return NF_MALFORMED;
    if (slot->seen >> header->child & 1)
        return NF_DUPLICATE;
    nf_node_note_child(node, header, from);
    absorb(node, slot, &fold, packet);
    nf_slot_count(slot, header);
    if (slot->seen == node->everyone)
        complete(node, slot);
    return NF_ACCEPTED;
}
