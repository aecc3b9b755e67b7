/* One packet's step at a node, under the lane's lock. It is all or nothing: if the kernel cannot
 * finish a step, it changes no slot. */
#ifndef NF_AGG_XDP_BPF_NODE_H
#define NF_AGG_XDP_BPF_NODE_H

#include "agg/xdp/bpf/fold.h"
#include "agg/xdp/bpf/frame.h"
#include "proto/rules.h"

/* What a step returns, in place of a verdict, to pass the packet on. */
enum {
    FOR_DAEMON = NF_VERDICT_COUNT,
    FOR_TC
};

/* After this many unanswered probes, forget the parent's link and let the routing table choose. */
#define UNANSWERED_ON_LINK 2

struct node_step {
    struct rx_frame in;
    struct nf_xdp_lane *lane;
    struct nf_slot *slot;
    struct nf_header *stored;
    struct nf_xdp_counts *counts;
    const struct block *payload; /* A copy of the received payload. */
};

/* The transmit actions of a step. They are carried out after the lock is released. */
struct tx_actions {
    struct nf_header header;
    uint64_t takers; /* The children that get the header and the payload. */
    uint64_t others; /* The children that get only the header. */
    bool up;         /* The parent gets the header and the payload. */
    bool probes;     /* The parent then gets `probe`. */
    struct nf_header probe;
};

INLINE bool reaches_children(const struct node_step *step)
{
    return (step->in.v6 ? step->lane->reached[1] : step->lane->reached[0]) ==
           step->lane->node.everyone;
}

INLINE bool reaches_parent(const struct node_step *step)
{
    return step->in.v6 ? step->lane->reaches_parent[1] : step->lane->reaches_parent[0];
}

/* ---- Transmit actions ---- */

INLINE void take_stored(struct node_step *step, struct tx_actions *actions, uint8_t flag)
{
    actions->header = *step->stored;
    actions->header.flags |= flag;
}

INLINE void send_result(struct node_step *step, struct tx_actions *actions)
{
    struct nf_node *node = &step->lane->node;

    nf_slot_make_result(node, step->slot, step->stored);
    take_stored(step, actions, 0);
    actions->takers = node->everyone & nf_slot_recipients(step->slot, step->stored);
    actions->others = node->everyone & ~actions->takers;
    step->counts->result_bytes +=
        (uint64_t)__builtin_popcountll(actions->takers) * step->slot->length;
}

INLINE void apply_reaction(struct node_step *step, struct tx_actions *actions,
                           struct nf_reaction reaction)
{
    actions->probes = reaction.probes;
    nf_slot_write_probe(&step->lane->node, step->slot, step->stored, &actions->probe);
    if (reaction.retransmits && (actions->up || actions->takers))
        step->counts->resent_bytes += step->slot->length;
}

/* ---- The children's packets ---- */

INLINE bool is_plain(const struct node_step *step)
{
    const struct nf_header *header = &step->in.header;
    uint32_t length = step->in.length;

    return length == 0 || (header->weight > 0 && length % (1U << header->type / 2) == 0);
}

_Static_assert(NETFOLD_INT8 == 0 && NETFOLD_UINT64 == 7, "two types of each size, as above");

/* Mismatches, sparse blocks and ordered folds are left to the daemon. `actions` is NULL in XDP. */
INLINE int take_contribution(struct hook hook, struct node_step *step, struct tx_actions *actions)
{
    const struct nf_header *header = &step->in.header;
    struct nf_node *node = &step->lane->node;
    struct nf_slot *slot = step->slot;
    bool fresh = header->sequence != slot->sequence;
    uint64_t seen = fresh ? 0 : slot->seen;
    uint64_t bit = UINT64_C(1) << header->child;
    bool completes = (seen | bit) == node->everyone;

    if (!is_plain(step) || (!fresh && slot->slots > 0))
        return FOR_DAEMON;
    if (seen & bit)
        return NF_DUPLICATE;
    if (seen && (step->stored->flags & NF_MISMATCH ||
                 !nf_slot_agrees(slot, step->stored, header, step->in.length)))
        return FOR_DAEMON;
    if (completes && !(node->config.root ? reaches_children(step) : reaches_parent(step)))
        return FOR_DAEMON;
    if (completes && !actions)
        return FOR_TC;

    if (fresh)
        *slot = (struct nf_slot){.sequence = header->sequence};
    nf_slot_announce(slot, step->stored, header);
    if (slot->giving)
        fold((void *)(step->stored + 1), step->payload, step->in.length, header->op, header->type);
    else
        load_payload(hook, actions, &step->in, step->stored + 1);
    if (step->in.length > 0)
        nf_slot_give(slot, header, step->in.length);
    nf_slot_count(slot, header);
    step->counts->folded_bytes += step->in.length;

    if (actions && completes && node->config.root) {
        send_result(step, actions);
    } else if (actions && completes) {
        nf_slot_make_partial(node, slot, step->stored);
        take_stored(step, actions, 0);
        actions->up = true;
    }
    return NF_ACCEPTED;
}

INLINE int take_probe(struct node_step *step, struct tx_actions *actions)
{
    const struct nf_header *probe = &step->in.header;
    struct nf_slot *slot = step->slot;
    uint64_t bit = UINT64_C(1) << probe->child;

    if (slot->state == NF_SENT_UP && slot->unanswered >= UNANSWERED_ON_LINK)
        nf_xdp_forget_link(step->lane, NF_PARENT);
    if (slot->state == NF_SENT_UP && !reaches_parent(step))
        return FOR_DAEMON;
    struct nf_reaction reaction = nf_slot_on_probe(slot, probe);

    if (reaction.retransmits) {
        take_stored(step, actions, NF_RESENT);
        actions->takers = bit & nf_slot_recipients(slot, step->stored);
    } else {
        nf_node_write_answer(&step->lane->node, probe, reaction, &actions->header);
    }
    actions->others = bit & ~actions->takers;
    apply_reaction(step, actions, reaction);
    return NF_ACCEPTED;
}

/* ---- The parent's packets ---- */

INLINE int take_from_parent(struct hook hook, struct node_step *step, struct tx_actions *actions)
{
    const struct nf_header *header = &step->in.header;

    if (step->slot->slots > 0 || (header->kind == NF_RESULT && !reaches_children(step)))
        return FOR_DAEMON;
    struct nf_reaction reaction = nf_slot_on_parent_packet(&step->lane->node, step->slot, header);

    if (reaction.finishes) {
        nf_slot_adopt_result(step->slot, step->stored, header, step->in.length);
        load_payload(hook, true, &step->in, step->stored + 1);
        send_result(step, actions);
    } else if (reaction.retransmits) {
        take_stored(step, actions, NF_REPAIRED);
        actions->up = true;
    }
    apply_reaction(step, actions, reaction);
    return (int)reaction.verdict;
}

/* ---- Packets from any neighbour ---- */

INLINE bool same_words(const void *a, const void *b, size_t size)
{
    uint32_t differences = 0;

#pragma unroll
    for (size_t i = 0; i < sizeof(struct nf_xdp_path) / sizeof differences; i++) {
        if (i < size / sizeof differences)
            differences |= ((const uint32_t *)a)[i] ^ ((const uint32_t *)b)[i];
    }
    return differences == 0;
}

/* The daemon records only the endpoints to which a child is pinned, so the pin holds here too.
 *
 * Only tc sees a VLAN tag that the device has taken off, so only tc learns a link. Replies are made
 * of other neighbours' packets, and could not have the right tag. */
INLINE int check_link(struct hook hook, struct node_step *step, uint64_t neighbour, bool in_tc)
{
    struct nf_xdp_lane *lane = step->lane;
    const struct nf_xdp_path *received = &step->in.path;

    if (!is_within(&neighbour, 0, NF_PARENT))
        return FOR_DAEMON;
    struct nf_xdp_path *path = &lane->paths[neighbour];
    if (!same_words(&path->endpoints, &received->endpoints, sizeof path->endpoints))
        return FOR_DAEMON;
    if (!in_tc)
        return same_words(path, received, sizeof *path) ? NF_ACCEPTED : FOR_TC;
    if (hook.skb->vlan_present) {
        nf_xdp_forget_link(lane, neighbour);
        return FOR_DAEMON;
    }
    uint64_t family = step->in.v6;
    if (!is_within(&family, 0, 1))
        return FOR_DAEMON;
    *path = *received;
    if (neighbour == NF_PARENT)
        lane->reaches_parent[family] = true;
    else
        lane->reached[family] |= UINT64_C(1) << neighbour;
    return NF_ACCEPTED;
}

/* Returns a verdict, FOR_DAEMON or FOR_TC. */
INLINE int take_step(struct hook hook, struct node_step *step, struct tx_actions *actions)
{
    const struct nf_header *header = &step->in.header;
    bool from_child = header->kind == NF_CONTRIBUTION || header->kind == NF_PROBE;

    if (from_child && header->child >= step->lane->node.config.children)
        return FOR_DAEMON;
    int link = check_link(hook, step, from_child ? header->child : NF_PARENT, actions);
    if (link != NF_ACCEPTED)
        return link;
    if (from_child && !nf_slot_serves(&step->lane->node, step->slot, header->sequence))
        return NF_STALE;
    if (header->kind == NF_CONTRIBUTION)
        return take_contribution(hook, step, actions);
    if (!actions)
        return FOR_TC;
    return from_child ? take_probe(step, actions) : take_from_parent(hook, step, actions);
}

#endif
