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
                                struct nf_geometry geometry)
{
    return (struct nf_table){
        .geometry = geometry,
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

    struct nf_table table = table_of(node, head, body->geometry);
    nf_table_clear(&table);
}

static bool is_folding(const struct nf_node *node, uint32_t first, const struct nf_header *header)
{
    const struct nf_slot *head = nf_slot_of(node, first);
    const struct nf_header *stored = nf_slot_packet(node, head);

    return head->sequence == first && head->slots > 0 && head->fragment == 0 &&
           head->state == NF_FOLDING && stored->signature == header->signature &&
           stored->type == header->type && stored->op == header->op;
}

static void complete(struct nf_node *node, struct nf_slot *head)
{
    struct nf_header header = *nf_slot_packet(node, head);
    /* The result is about to overwrite the original. */
    struct progress progress = *progress_of(node, head);
    struct nf_table table = table_of(
        node, head,
        nf_geometry_of(node->config.block, nf_fragment_value_size(&header), progress.span));
    char *bodies[NF_FRAGMENTS_MAX];
    uint32_t lengths[NF_FRAGMENTS_MAX];

    table.counts = &progress.counts;
    for (uint32_t i = 0; i < table.slots; i++)
        bodies[i] = (char *)(nf_slot_packet(node, nf_slot_of(node, head->sequence + i)) + 1) +
                    sizeof(struct nf_fragment);
    struct nf_filling filling = nf_table_finish(&table, bodies, lengths);
    node->counters->spilled_pairs += progress.counts.spilled;
    node->counters->dense_blocks += filling.form != NF_PAIRS;

    for (uint8_t i = 0; i < head->slots; i++) {
        struct nf_fragment fragment = {progress.span, head->slots, i, (uint8_t)filling.form};
        struct nf_slot *slot = nf_slot_of(node, head->sequence + i);

        header.sequence = slot->sequence;
        *nf_slot_packet(node, slot) = header;
        memcpy(nf_slot_packet(node, slot) + 1, &fragment, sizeof fragment);
        slot->length = (uint16_t)(i < filling.fragments ? sizeof fragment + lengths[i] : 0);
        nf_slot_complete(node, slot);
        header.flags &= NF_COMPRESS; /* A mark or a loss counts once for the block. */
    }
}

/* The ranks have agreed on the block by the time that they send it, so the checks only guard
 * memory. */
static bool add_body(struct nf_node *node, const struct nf_packet *packet)
{
    const struct nf_header *header = &packet->header;
    struct nf_body body;

    if (!nf_body_parse(&body, packet, node->config.block) ||
        body.fragment.slots > nf_fragments_in(node->config.window))
        return false;
    uint32_t first = header->sequence - body.fragment.index;
    const struct nf_slot *head = nf_slot_of(node, first);

    if (are_free(node, first, body.fragment.slots))
        open_block(node, first, header, &body);
    if (!is_folding(node, first, header) || head->slots != body.fragment.slots ||
        progress_of(node, head)->span != body.fragment.span)
        return false;
    struct nf_table table = table_of(node, head, body.geometry);
    return nf_table_add(&table, &body);
}

enum nf_verdict nf_node_fold_fragment(struct nf_node *node, struct nf_slot *slot,
                                      const struct nf_packet *packet, const struct nf_route *from)
{
    const struct nf_header *header = &packet->header;

    if (slot->sequence == header->sequence && slot->seen >> header->child & 1)
        return NF_DUPLICATE;
    if (packet->length > 0 && !add_body(node, packet))
        return NF_MALFORMED;
    /* A bare header does not describe its block. If it comes first, it counts as lost. */
    uint32_t first = header->sequence - slot->fragment;
    if (slot->sequence != header->sequence || !is_folding(node, first, header))
        return NF_STALE;

    struct nf_slot *head = nf_slot_of(node, first);
    nf_node_note_child(node, header, from);
    node->counters->folded_bytes += packet->length;
    nf_slot_packet(node, head)->flags |= header->flags & NF_FLAGS_MERGED;
    slot->seen |= UINT64_C(1) << header->child;
    if (--progress_of(node, head)->missing == 0)
        complete(node, head);
    return NF_ACCEPTED;
}
