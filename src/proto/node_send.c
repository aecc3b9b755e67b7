#include "proto/rules.h"

#include <string.h>

/* ---- To several children at once ---- */

/* Returns the child that is to get a result next, of those that are `left`.
 *
 * Where every rank is a root, each begins beside its own place, so that the roots do not all send
 * to one child at once. Results go down the places, because contributions go up them: in the same
 * direction, the roots that one rank's contributions complete would send in step with it. */
static unsigned next_recipient(const struct nf_node *node, uint64_t left)
{
    uint64_t local = node->everyone & ~node->remote;

    if (local == 0)
        return (unsigned)__builtin_ctzll(left);
    uint64_t below = left & ((local & -local) - 1);
    return NF_CHILDREN_MAX - 1 - (unsigned)__builtin_clzll(below ? below : left);
}

static void fan_out(struct nf_sink *sink, const struct nf_send *send)
{
    const struct nf_downlink *downlink = NF_CONTAINER(sink, struct nf_downlink, sink);
    const struct nf_node *node = downlink->node;
    struct nf_send copy = {NULL, send->header, send->payload, send->length};

    for (uint64_t left = downlink->children; left;) {
        unsigned place = next_recipient(node, left);
        const struct nf_child *child = &node->children[place];

        left &= ~(UINT64_C(1) << place);
        copy.route = &child->route;
        copy.batch = child->batch;
        node->sink->send(node->sink, &copy);
        copy.repeats = nf_route_crosses_network(copy.route);
    }
}

void nf_node_open_bundlers(struct nf_node *node, char *memory)
{
    uint32_t block = node->config.block;

    node->bundler = (struct nf_bundler){node->sink, memory, block};
    for (struct nf_downlink *each = node->downlinks; each < node->downlinks + NF_DOWNLINKS;
         each++) {
        memory += block;
        *each = (struct nf_downlink){{fan_out}, node, 0, {&each->sink, memory, block}};
    }
}

static void release(struct nf_downlink *downlink)
{
    nf_bundler_flush(&downlink->bundler);
    downlink->children = 0;
}

/* No child is in two downlinks, so each gets its packets in order. */
static struct nf_downlink *downlink_to(struct nf_node *node, uint64_t children)
{
    struct nf_downlink *chosen = node->downlinks;

    for (struct nf_downlink *each = node->downlinks; each < node->downlinks + NF_DOWNLINKS;
         each++) {
        if (each->children == children)
            return each;
        if (each->children & children)
            release(each);
        chosen = each->children == 0 ? each : chosen;
    }
    release(chosen);
    chosen->children = children;
    return chosen;
}

/* A result is compressed, bundled and sealed once, for all the children on other hosts. */
static void send_down(struct nf_node *node, const struct nf_header *header, uint32_t length,
                      uint64_t children)
{
    struct nf_send send = {NULL, header, header + 1, length};
    uint64_t remote = children & node->remote;

    node->counters->result_bytes += (uint64_t)__builtin_popcountll(children) * length;
    if (children != remote)
        fan_out(&(struct nf_downlink){.node = node, .children = children & ~remote}.sink, &send);
    if (remote == 0)
        return;
    send.route = &node->children[__builtin_ctzll(remote)].route;
    send.batch = node->children[__builtin_ctzll(remote)].batch;
    node->counters->saved_bytes +=
        (uint64_t)__builtin_popcountll(remote) *
        nf_bundler_send(&downlink_to(node, remote)->bundler, &send, header->flags & NF_COMPRESS);
}

void nf_node_flush(struct nf_node *node)
{
    nf_bundler_flush(&node->bundler);
    for (unsigned i = 0; i < NF_DOWNLINKS; i++)
        nf_bundler_flush(&node->downlinks[i].bundler);
}

void nf_node_limit_datagrams(struct nf_node *node, uint32_t size)
{
    nf_node_flush(node);
    node->bundler.room = (uint32_t)nf_min(size, node->config.block);
    for (unsigned i = 0; i < NF_DOWNLINKS; i++)
        node->downlinks[i].bundler.room = node->bundler.room;
}

/* ---- A slot's first transmission ---- */

/* Without this flag, a bare result that is diverted to another child would pass for an empty one.
 * In a clear job the flag would stop nobody, so the kernel's engine need not set it. */
static uint8_t bare_flag(const struct nf_node *node)
{
    return node->config.pins ? 0 : NF_UNWANTED;
}

/* The other machine has a mirrored result from its own root. A mismatch may mean that it has not
 * sent its block there. */
static uint64_t children_to_answer(const struct nf_node *node, const struct nf_header *header)
{
    bool stays = node->is_twin && (header->flags & (NF_MIRRORED | NF_MISMATCH)) == NF_MIRRORED;

    return stays ? node->everyone & ~node->remote : node->everyone;
}

static void send_result(struct nf_node *node, struct nf_slot *slot)
{
    struct nf_header *header = nf_slot_packet(node, slot);
    uint64_t recipients = nf_slot_recipients(slot, header);
    uint64_t children = children_to_answer(node, header);

    nf_slot_make_result(node, slot, header);
    node->compresses = header->flags & NF_COMPRESS;
    send_down(node, header, slot->length, children & recipients);
    if (children & ~recipients) {
        struct nf_header bare = *header;

        bare.flags |= bare_flag(node);
        send_down(node, &bare, 0, children & ~recipients);
    }
}

static void send_partial(struct nf_node *node, struct nf_slot *slot)
{
    struct nf_header *header = nf_slot_packet(node, slot);

    nf_slot_make_partial(node, slot, header);
    struct nf_send send = {&node->config.parent, header, header + 1, slot->length, header->batch};
    uint32_t saved =
        nf_bundler_send(&node->bundler, &send, node->compresses || header->flags & NF_COMPRESS);

    node->counters->saved_bytes += saved;
}

void nf_slot_complete(struct nf_node *node, struct nf_slot *slot)
{
    if (node->config.root)
        send_result(node, slot);
    else
        send_partial(node, slot);
}

void nf_slot_finish(struct nf_node *node, struct nf_slot *slot, const struct nf_packet *result)
{
    struct nf_header *header = nf_slot_packet(node, slot);

    nf_slot_adopt_result(slot, header, &result->header, result->length);
    if (result->length > 0)
        memcpy(header + 1, result->payload, result->length);
    send_result(node, slot);
}

/* ---- Probes, answers and retransmissions ---- */

/* They must not overtake what was sent earlier, which would then seem lost. */
static void send_now(struct nf_node *node, const struct nf_send *send)
{
    nf_node_flush(node);
    nf_bundler_send(&node->bundler, send, false);
    nf_bundler_flush(&node->bundler);
}

static void retransmit(struct nf_node *node, const struct nf_slot *slot, uint32_t length,
                       const struct nf_route *route, uint32_t batch, uint8_t flag)
{
    const struct nf_header *original = nf_slot_packet(node, slot);
    struct nf_header header = *original;

    header.flags |= flag;
    node->counters->resent_bytes += length;
    send_now(node, &(struct nf_send){route, &header, original + 1, length, batch});
}

void nf_node_send_header(struct nf_node *node, const struct nf_route *route,
                         const struct nf_header *header)
{
    send_now(node, &(struct nf_send){route, header, NULL, 0, NF_BATCH_PACKETS_MAX});
}

void nf_slot_retransmit_result(struct nf_node *node, const struct nf_slot *slot, uint32_t child,
                               const struct nf_route *route)
{
    bool wants = nf_slot_recipients(slot, nf_slot_packet(node, slot)) >> child & 1;

    retransmit(node, slot, wants ? slot->length : 0, route, node->children[child].batch,
               NF_RESENT | (wants ? 0 : bare_flag(node)));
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
