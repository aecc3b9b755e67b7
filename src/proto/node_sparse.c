/* Each fragment of a sparse block has a slot of its own, so duplicates, probes and repairs work as
 * for any block. The slots fold into one table, and complete together. */
#include "proto/slot.h"
#include "proto/sparse_table.h"

/* While a block is being folded, this lies where its first slot's payload will be. */
struct progress {
    uint64_t span;
    struct nf_table_counts counts;
    uint32_t missing; /* How many contributions are missing, over all the slots. */
};

_Static_assert(sizeof(struct progress) <= NF_BLOCK_MIN, "it fits every payload");

static struct progress *progress_of(const struct nf_node *node, const struct nf_slot *head)
{
    return (void *)(nf_slot_packet(node, head) + 1);
}

static struct nf_table table_of(const struct nf_node *node, const struct nf_slot *head,
                                const struct nf_body *body)
{
    return (struct nf_table){
        .geometry = body->geometry,
        .slots = head->slots,
        .block = node->config.block,
        .type = nf_slot_packet(node, head)->type,
        .kernels = node->kernels,
        .memory = nf_node_workspace(node, head->sequence),
        .counts = &progress_of(node, head)->counts,
    };
}

static bool are_free(const struct nf_node *node, uint32_t first, uint32_t slots)
{
    for (uint32_t sequence = first; sequence != first + slots; sequence++) {
        const struct nf_slot *slot = nf_slot_of(node, sequence);

        if (!nf_slot_serves(node, slot, sequence) ||
            (slot->sequence == sequence && (slot->seen || slot->slots)))
            return false;
    }
    return true;
}

static void open_block(struct nf_node *node, uint32_t first, const struct nf_header *header,
                       const struct nf_body *body)
{
    struct nf_slot *head = nf_slot_of(node, first);
    uint8_t slots = body->fragment.slots;

    for (uint8_t i = 0; i < slots; i++)
        *nf_slot_of(node, first + i) = (struct nf_slot){
            .wanting = node->everyone, .sequence = first + i, .slots = slots, .fragment = i};
    *nf_slot_packet(node, head) = *header;
    nf_slot_packet(node, head)->flags = 0;
    *progress_of(node, head) =
        (struct progress){.span = body->fragment.span, .missing = slots * node->config.children};

    struct nf_table table = table_of(node, head, body);
    nf_table_clear(&table);
}

/* The ranks have agreed on the block by the time that they send it, so this only guards memory. */
static bool belongs(const struct nf_node *node, const struct nf_slot *head,
                    const struct nf_header *header, const struct nf_body *body)
{
    const struct nf_header *first = nf_slot_packet(node, head);

    return head->slots == body->fragment.slots && head->fragment == 0 &&
           head->state == NF_FOLDING && first->signature == header->signature &&
           first->type == header->type && first->op == header->op &&
           progress_of(node, head)->span == body->fragment.span;
}

static void mark(struct nf_node *node, const struct nf_slot *head, uint32_t index, uint32_t child)
{
    struct nf_slot *slot = nf_slot_of(node, head->sequence + index);

    progress_of(node, head)->missing -= !(slot->seen >> child & 1);
    slot->seen |= UINT64_C(1) << child;
}

static void complete(struct nf_node *node, struct nf_slot *head, const struct nf_body *body)
{
    struct nf_header header = *nf_slot_packet(node, head);
    struct nf_table table = table_of(node, head, body);
    /* The result is about to overwrite the original. */
    struct nf_table_counts counts = *table.counts;
    char *bodies[NF_FRAGMENTS_MAX];
    uint32_t lengths[NF_FRAGMENTS_MAX];

    table.counts = &counts;
    for (uint32_t i = 0; i < table.slots; i++)
        bodies[i] = (char *)(nf_slot_packet(node, nf_slot_of(node, head->sequence + i)) + 1) +
                    sizeof(struct nf_fragment);
    struct nf_fragment fragment = nf_table_finish(&table, bodies, lengths);
    node->counters->spilled_pairs += counts.spilled;
    node->counters->dense_blocks += fragment.form != NF_PAIRS;

    for (; fragment.index < table.slots; fragment.index++, header.flags = 0) {
        struct nf_slot *slot = nf_slot_of(node, head->sequence + fragment.index);

        header.sequence = slot->sequence;
        *nf_slot_packet(node, slot) = header;
        memcpy(nf_slot_packet(node, slot) + 1, &fragment, sizeof fragment);
        slot->length = (uint16_t)(sizeof fragment + lengths[fragment.index]);
    }
    /* A parent in this process answers as soon as it has the last fragment that is sent, so by then
     * the empty ones must be waiting too. A root makes its results in their order. */
    for (uint32_t i = 0; i < table.slots; i++) {
        uint32_t index = node->config.root ? i : (fragment.count + i) % table.slots;

        nf_slot_complete(node, nf_slot_of(node, head->sequence + index), index >= fragment.count);
    }
}

enum nf_verdict nf_node_fold_fragment(struct nf_node *node, const struct nf_packet *packet,
                                      const struct nf_route *from)
{
    const struct nf_header *header = &packet->header;
    const struct nf_slot *slot = nf_slot_of(node, header->sequence);
    struct nf_body body;

    if (!nf_body_parse(&body, packet, node->config.block) ||
        body.fragment.slots > nf_fragments_in(node->config.window))
        return NF_MALFORMED;
    if (slot->sequence == header->sequence && slot->seen >> header->child & 1)
        return NF_DUPLICATE;

    uint32_t first = header->sequence - body.fragment.index;
    struct nf_slot *head = nf_slot_of(node, first);
    if (are_free(node, first, body.fragment.slots))
        open_block(node, first, header, &body);
    if (head->sequence != first || !belongs(node, head, header, &body))
        return NF_MALFORMED;
    struct nf_table table = table_of(node, head, &body);
    if (!nf_table_add(&table, &body))
        return NF_MALFORMED;

    nf_node_note_child(node, header, from);
    node->counters->folded_bytes += packet->length;
    nf_slot_packet(node, head)->flags |= header->flags & (NF_CONGESTED | NF_REPAIRED);
    mark(node, head, body.fragment.index, header->child);
    for (uint32_t i = body.fragment.count; i < body.fragment.slots; i++)
        mark(node, head, i, header->child);
    if (progress_of(node, head)->missing == 0)
        complete(node, head, &body);
    return NF_ACCEPTED;
}

enum nf_verdict nf_node_take_fragment(struct nf_node *node, struct nf_slot *slot,
                                      const struct nf_packet *result)
{
    uint32_t first = slot->sequence - slot->fragment;
    struct nf_fragment fragment;
    struct nf_packet empty = {result->header, &fragment, sizeof fragment};

    if (result->length < sizeof fragment || result->header.flags & NF_MISMATCH)
        return NF_MALFORMED;
    memcpy(&fragment, result->payload, sizeof fragment);
    if (fragment.slots != slot->slots || fragment.index != slot->fragment)
        return NF_MALFORMED;
    nf_slot_finish(node, slot, result, false);

    empty.header.flags = 0;
    for (fragment.index = fragment.count; fragment.index < fragment.slots; fragment.index++) {
        struct nf_slot *other = nf_slot_of(node, first + fragment.index);

        empty.header.sequence = first + fragment.index;
        if (other->sequence == empty.header.sequence && other->state == NF_SENT_UP)
            nf_slot_finish(node, other, &empty, true);
    }
    return NF_ACCEPTED;
}
