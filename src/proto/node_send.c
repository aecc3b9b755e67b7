#include "proto/rules.h"

#include <string.h>

static uint32_t result_length(const struct nf_node *node, const struct nf_slot *slot,
                              uint32_t child)
{
    return nf_slot_recipients(slot, nf_slot_packet(node, slot)) >> child & 1 ? slot->length : 0;
}

static void send_stored(struct nf_node *node, const struct nf_slot *slot, uint32_t length,
                        const struct nf_route *route, uint32_t batch)
{
    const struct nf_header *header = nf_slot_packet(node, slot);

    node->sink->send(node->sink, &(struct nf_send){route, header, header + 1, length, batch,
                                                   !node->config.shared});
}

/* Not zero-copy: the slot may be reused while a needless copy still waits in the sink. */
static void retransmit(struct nf_node *node, const struct nf_slot *slot, uint32_t length,
                       const struct nf_route *route, uint32_t batch, uint8_t flag)
{
    const struct nf_header *original = nf_slot_packet(node, slot);
    struct nf_header header = *original;

    header.flags |= flag;
    node->counters->resent_bytes += length;
    node->sink->send(node->sink,
                     &(struct nf_send){route, &header, original + 1, length, batch, false});
}

void nf_node_send_header(struct nf_node *node, const struct nf_route *route,
                         const struct nf_header *header)
{
    node->sink->send(node->sink,
                     &(struct nf_send){route, header, NULL, 0, NF_BATCH_PACKETS_MAX, false});
}

static void send_result(struct nf_node *node, struct nf_slot *slot, bool silent)
{
    nf_slot_make_result(node, slot, nf_slot_packet(node, slot), silent);
    for (uint32_t i = 0; !silent && i < node->config.children; i++) {
        uint32_t length = result_length(node, slot, i);

        node->counters->result_bytes += length;
        send_stored(node, slot, length, &node->children[i].route, node->children[i].batch);
    }
}

static void send_partial(struct nf_node *node, struct nf_slot *slot, bool silent)
{
    struct nf_header *header = nf_slot_packet(node, slot);

    nf_slot_make_partial(node, slot, header);
    if (!silent)
        send_stored(node, slot, slot->length, &node->config.parent, header->batch);
}

void nf_slot_complete(struct nf_node *node, struct nf_slot *slot, bool silent)
{
    if (node->config.root)
        send_result(node, slot, silent);
    else
        send_partial(node, slot, silent);
}

void nf_slot_finish(struct nf_node *node, struct nf_slot *slot, const struct nf_packet *result,
                    bool silent)
{
    struct nf_header *header = nf_slot_packet(node, slot);

    nf_slot_adopt_result(slot, header, &result->header, result->length);
    memcpy(header + 1, result->payload, result->length);
    send_result(node, slot, silent);
}

void nf_slot_retransmit_result(struct nf_node *node, const struct nf_slot *slot, uint32_t child,
                               const struct nf_route *route)
{
    retransmit(node, slot, result_length(node, slot, child), route, node->children[child].batch,
               NF_RESENT);
}

void nf_slot_retransmit_partial(struct nf_node *node, const struct nf_slot *slot)
{
    retransmit(node, slot, slot->length, &node->config.parent, nf_slot_packet(node, slot)->batch,
               NF_REPAIRED);
}

void nf_slot_probe(struct nf_node *node, const struct nf_slot *slot)
{
    struct nf_header probe;

    nf_slot_write_probe(node, slot, nf_slot_packet(node, slot), &probe);
    nf_node_send_header(node, &node->config.parent, &probe);
}
