#include "base/memory.h"
#include "base/numbers.h"
#include "proto/fragment.h"
#include "proto/rules.h"
#include "reduce/pairwise.h"

#include <stdlib.h>
#include <string.h>

static size_t in_cache_lines(size_t size)
{
    return nf_divide_up(size, NF_CACHE_LINE) * NF_CACHE_LINE;
}

static size_t slots_size(const struct nf_node_config *config)
{
    return in_cache_lines(2 * (size_t)config->window * sizeof(struct nf_slot));
}

static size_t packets_size(const struct nf_node_config *config)
{
    return in_cache_lines(2 * (size_t)config->window * (NF_HEADER_SIZE + config->block));
}

/* A sparse block that starts in the window's last slot runs past its end. */
static size_t unordered_blocks(const struct nf_node_config *config)
{
    return 2 * ((size_t)config->window + nf_fragments_in(config->window) - 1);
}

uint32_t nf_node_pool(const struct nf_node_config *config)
{
    uint64_t spare = unordered_blocks(config) / nf_pairwise_pairs(config->children);

    return (uint32_t)nf_max(
        nf_max(config->pool, nf_min(spare, nf_min(config->window, NF_POOL_MAX))), NF_POOL_MIN);
}

static uint32_t buffer_count(const struct nf_node_config *config)
{
    return nf_node_pool(config) * nf_pairwise_pairs(config->children);
}

/* The pool's bookkeeping is the rows of `held`, and the stacks of free workspaces and buffers. */
static size_t pool_size(const struct nf_node_config *config)
{
    return in_cache_lines((nf_node_pool(config) + 2 * (size_t)buffer_count(config)) *
                          sizeof(uint32_t));
}

static size_t workspace_size(const struct nf_node_config *config)
{
    return in_cache_lines(nf_max(unordered_blocks(config), buffer_count(config)) * config->block);
}

static size_t bundles_size(const struct nf_node_config *config)
{
    return in_cache_lines((1 + NF_DOWNLINKS) * (size_t)config->block);
}

size_t nf_node_memory(const struct nf_node_config *config)
{
    return in_cache_lines(sizeof(struct nf_node)) + slots_size(config) + packets_size(config) +
           pool_size(config) + workspace_size(config) + bundles_size(config);
}

static void fill_pool(struct nf_node *node, void *memory)
{
    uint32_t count = buffer_count(&node->config);

    node->held = memory;
    node->buffers =
        (struct nf_buffers){node->workspace, node->held + count, count, node->config.block};
    node->free_workspaces = node->buffers.stack + count;
    for (uint32_t i = 0; i < count; i++) {
        node->held[i] = NF_NO_BUFFER;
        node->buffers.stack[i] = count - 1 - i;
    }
    for (uint32_t i = nf_node_pool(&node->config); i-- > 0;)
        node->free_workspaces[node->free_count++] = i;
}

struct nf_node *nf_node_create(const struct nf_node_config *config, struct nf_sink *sink,
                               struct nf_counters *counters)
{
    struct nf_node *node =
        config->shared ? config->shared : aligned_alloc(NF_CACHE_LINE, nf_node_memory(config));

    if (!node)
        return NULL;
    memset(node, 0, in_cache_lines(sizeof *node) + slots_size(config));
    node->config = *config;
    node->sink = sink;
    node->counters = counters;
    node->kernels = nf_kernels_fastest();
    node->everyone = UINT64_MAX >> (NF_CHILDREN_MAX - config->children);
    node->slots = (void *)((char *)node + in_cache_lines(sizeof *node));
    node->packets = (char *)node->slots + slots_size(config);
    node->workspace = node->packets + packets_size(config) + pool_size(config);
    fill_pool(node, node->packets + packets_size(config));
    nf_node_open_bundlers(node, node->workspace + workspace_size(config));
    if (config->datagram_max > 0)
        nf_node_limit_datagrams(node, (uint32_t)nf_max(config->datagram_max, NF_BLOCK_MIN));
    for (uint32_t i = 0; i < 2 * config->window; i++) {
        uint32_t sequence = config->first_sequence + i;

        nf_slot_of(node, sequence)->sequence = sequence;
    }
    return node;
}

void nf_node_destroy(struct nf_node *node)
{
    if (node && !node->config.shared)
        nf_free_large(node);
}

/* ---- The children's packets ---- */

static void take_probe(struct nf_node *node, struct nf_slot *slot, const struct nf_header *probe,
                       const struct nf_route *from)
{
    struct nf_reaction reaction = nf_slot_on_probe(slot, probe);
    struct nf_header answer;

    nf_node_write_answer(node, probe, reaction, &answer);
    if (reaction.retransmits)
        nf_slot_retransmit_result(node, slot, probe->child, from);
    else
        nf_node_send_header(node, from, &answer);
    if (reaction.probes)
        nf_slot_probe(node, slot);
}

/* A child that dials again has another port. TCP's handshake has proved its address. */
static bool is_pinned_elsewhere(const struct nf_node *node, uint32_t child,
                                const struct nf_route *from)
{
    const struct nf_route *route = &node->children[child].route;
    size_t pinned =
        from->transport == NF_TRANSPORT_TCP ? sizeof from->remote.ip : sizeof from->remote;

    return node->config.pins && node->heard >> child & 1 &&
           (route->transport != from->transport ||
            memcmp(&route->remote, &from->remote, pinned) != 0);
}

static enum nf_verdict from_child(struct nf_node *node, struct nf_slot *slot,
                                  const struct nf_packet *packet, const struct nf_route *from)
{
    const struct nf_header *header = &packet->header;

    if (header->child >= node->config.children || is_pinned_elsewhere(node, header->child, from))
        return NF_MALFORMED;
    if (!nf_slot_serves(node, slot, header->sequence))
        return NF_STALE;
    if (header->kind == NF_CONTRIBUTION)
        return nf_is_fragment(header) ? nf_node_fold_fragment(node, slot, packet, from)
                                      : nf_node_fold(node, slot, packet, from);
    take_probe(node, slot, header, from);
    return NF_ACCEPTED;
}

/* ---- The parent's packets ---- */

static enum nf_verdict from_parent(struct nf_node *node, struct nf_slot *slot,
                                   const struct nf_packet *packet)
{
    if (node->config.root || packet->length > node->config.block)
        return NF_MALFORMED;
    if (packet->header.flags & NF_UNWANTED && slot->wanting)
        return NF_STALE;
    struct nf_reaction reaction = nf_slot_on_parent_packet(node, slot, &packet->header);

    if (reaction.finishes)
        nf_slot_finish(node, slot, packet);
    if (reaction.retransmits)
        nf_slot_retransmit_partial(node, slot);
    if (reaction.probes)
        nf_slot_probe(node, slot);
    return reaction.verdict;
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
