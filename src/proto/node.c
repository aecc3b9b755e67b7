#include "base/numbers.h"
#include "proto/fragment.h"
#include "proto/slot.h"
#include "reduce/pairwise.h"

#include <stdlib.h>

#define UNANSWERED_MAX 3 /* probes passed up in vain before the children are told */

static size_t in_cache_lines(size_t size)
{
    return nf_divide_up(size, NF_CACHE_LINE) * NF_CACHE_LINE;
}

static size_t packets_size(const struct nf_node_config *config)
{
    return in_cache_lines(2 * (size_t)config->window * (NF_HEADER_SIZE + config->block));
}

/* The last sparse block may overhang. However small the window, one ordered block fits. */
static size_t workspace_size(const struct nf_node_config *config)
{
    size_t parts = config->window + nf_fragments_in(config->window) - 1;

    return in_cache_lines(nf_max(2 * parts, nf_pairwise_blocks(config->children, true)) *
                          config->block);
}

size_t nf_node_memory(const struct nf_node_config *config)
{
    return sizeof(struct nf_node) + 2 * (size_t)config->window * sizeof(struct nf_slot) +
           packets_size(config) + workspace_size(config);
}

uint32_t nf_node_reach(uint32_t window, uint32_t children, bool halves)
{
    uint32_t blocks = nf_pairwise_blocks(children, halves);

    while (window > 1 && blocks > 2) {
        window /= 2;
        blocks = (blocks + 1) / 2;
    }
    return window;
}

struct nf_node *nf_node_create(const struct nf_node_config *config, struct nf_sink *sink,
                               struct nf_counters *counters)
{
    struct nf_node *node = calloc(1, sizeof *node);

    if (!node)
        return NULL;
    node->config = *config;
    node->sink = sink;
    node->counters = counters;
    node->kernels = nf_kernels_fastest();
    node->everyone = UINT64_MAX >> (NF_CHILDREN_MAX - config->children);
    node->slots = calloc(2 * (size_t)config->window, sizeof *node->slots);
    node->packets = aligned_alloc(NF_CACHE_LINE, packets_size(config));
    node->workspace = aligned_alloc(NF_CACHE_LINE, workspace_size(config));
    if (!node->slots || !node->packets || !node->workspace) {
        nf_node_destroy(node);
        return NULL;
    }
    for (uint32_t i = 0; i < 2 * config->window; i++) {
        uint32_t sequence = config->first_sequence + i;

        nf_slot_of(node, sequence)->sequence = sequence;
    }
    return node;
}

void nf_node_destroy(struct nf_node *node)
{
    if (!node)
        return;
    free(node->slots);
    free(node->packets);
    free(node->workspace);
    free(node);
}

/* ---- The children's packets ---- */

static void take_probe(struct nf_node *node, struct nf_slot *slot, const struct nf_header *probe,
                       const struct nf_route *from)
{
    if (probe->sequence != slot->sequence || !(slot->seen >> probe->child & 1)) {
        nf_node_answer(node, probe, from, NF_REQUEST, 0);
    } else if (slot->state == NF_FOLDING) {
        nf_node_answer(node, probe, from, NF_PENDING, 0);
    } else if (slot->state == NF_SENT_UP) {
        nf_node_answer(node, probe, from, NF_PENDING,
                       slot->unanswered == UNANSWERED_MAX ? NF_STALLED : 0);
        if (probe->attempt > slot->attempt) {
            slot->attempt = probe->attempt;
            slot->unanswered = (uint8_t)nf_min(slot->unanswered + 1U, UNANSWERED_MAX);
            nf_slot_probe(node, slot);
        }
    } else if (nf_reached(probe->stamp, slot->stamp)) {
        /* The child has something that left after the result did: the result is lost. */
        nf_slot_repeat_result(node, slot, probe->child, from);
    } else {
        /* The probe may have crossed the result. A copy would only lengthen the queue. */
        nf_node_answer(node, probe, from, NF_PENDING, NF_DONE);
    }
}

static enum nf_verdict from_child(struct nf_node *node, struct nf_slot *slot,
                                  const struct nf_packet *packet, const struct nf_route *from)
{
    const struct nf_header *header = &packet->header;

    if (header->child >= node->config.children)
        return NF_MALFORMED;
    if (!nf_slot_serves(node, slot, header->sequence))
        return NF_STALE;
    if (header->kind == NF_CONTRIBUTION)
        return nf_is_fragment(header) ? nf_node_fold_fragment(node, packet, from)
                                      : nf_node_fold(node, slot, packet, from);
    take_probe(node, slot, header, from);
    return NF_ACCEPTED;
}

/* ---- The parent's packets ---- */

static enum nf_verdict from_parent(struct nf_node *node, struct nf_slot *slot,
                                   const struct nf_packet *packet)
{
    const struct nf_header *header = &packet->header;

    if (node->config.root || packet->length > node->config.block)
        return NF_MALFORMED;
    if (header->sequence != slot->sequence || slot->state == NF_FOLDING)
        return NF_STALE;
    if (slot->state == NF_FINISHED)
        return NF_DUPLICATE;
    if (nf_reached(header->stamp, node->parent_stamp))
        node->parent_stamp = header->stamp;

    if (header->kind == NF_RESULT && slot->slots > 0)
        return nf_node_take_fragment(node, slot, packet);
    if (header->kind == NF_RESULT) {
        nf_slot_finish(node, slot, packet, false);
    } else if (header->kind == NF_REQUEST) {
        /* A probe that left before the last copy says nothing about that copy. */
        if (header->attempt <= slot->repaired)
            return NF_DUPLICATE;
        slot->repaired = slot->attempt;
        nf_slot_repeat_partial(node, slot);
    } else if (header->flags & NF_DONE) {
        nf_slot_probe(node, slot);
    } else if (!(header->flags & NF_STALLED)) {
        slot->unanswered = 0;
    }
    return NF_ACCEPTED;
}

enum nf_verdict nf_node_receive(struct nf_node *node, const struct nf_packet *packet,
                                const struct nf_route *from)
{
    struct nf_slot *slot = nf_slot_of(node, packet->header.sequence);

    if (packet->header.epoch != node->config.epoch)
        return NF_STALE;
    switch (packet->header.kind) {
    case NF_CONTRIBUTION:
    case NF_PROBE:
        return from_child(node, slot, packet, from);
    case NF_RESULT:
    case NF_REQUEST:
    case NF_PENDING:
        return from_parent(node, slot, packet);
    default:
        return NF_MALFORMED;
    }
}
