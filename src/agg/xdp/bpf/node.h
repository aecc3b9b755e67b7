/* One packet's step at a node, under the lane's lock. It is all or nothing: what the kernel cannot
 * finish, it has not begun. */
#ifndef NF_AGG_XDP_BPF_NODE_H
#define NF_AGG_XDP_BPF_NODE_H

#include "agg/xdp/bpf/fold.h"
#include "agg/xdp/bpf/frame.h"
#include "proto/rules.h"

/* Beside the verdicts. */
enum {
    FOR_DAEMON = NF_VERDICT_COUNT,
    FOR_TC
};

/* After so many probes in vain, the routing table gets its say on the way to the parent. */
#define UNANSWERED_ON_LINK 2

struct step {
    struct arrival in;
    struct nf_xdp_lane *lane;
    struct nf_slot *slot;
    struct nf_header *stored;
    struct nf_xdp_counts *counts;
    void *payload; /* a copy of the arrival's */
};

/* What is to be sent once the lock is free. */
struct errands {
    struct departure out;
    uint64_t takers; /* children that get its header and its payload */
    uint64_t others; /* and those that get the header alone */
    bool up;         /* the parent gets both */
    bool probes;     /* and then this */
    struct nf_header probe;
};

INLINE bool reaches_children(const struct step *step)
{
    return (step->in.v6 ? step->lane->reached[1] : step->lane->reached[0]) ==
           step->lane->node.everyone;
}

INLINE bool reaches_parent(const struct step *step)
{
    return step->in.v6 ? step->lane->reaches_parent[1] : step->lane->reaches_parent[0];
}

/* ---- What leaves ---- */

INLINE void take_stored(struct step *step, struct errands *errands, uint8_t flag)
{
    errands->out.header = *step->stored;
    errands->out.header.flags |= flag;
}

INLINE void send_result(struct step *step, struct errands *errands)
{
    struct nf_node *node = &step->lane->node;

    nf_slot_make_result(node, step->slot, step->stored, false);
    take_stored(step, errands, 0);
    errands->takers = node->everyone & nf_slot_takers(step->slot, step->stored);
    errands->others = node->everyone & ~errands->takers;
    step->counts->result_bytes +=
        (uint64_t)__builtin_popcountll(errands->takers) * step->slot->length;
}

INLINE void follow(struct step *step, struct errands *errands, struct nf_reaction reaction)
{
    errands->probes = reaction.probes;
    nf_slot_write_probe(&step->lane->node, step->slot, step->stored, &errands->probe);
    if (reaction.repeats && (errands->up || errands->takers))
        step->counts->resent_bytes += step->slot->length;
}

/* ---- The children's packets ---- */

INLINE bool is_plain(const struct step *step)
{
    const struct nf_header *header = &step->in.header;
    uint32_t length = step->in.length;

    return length == 0 || (header->weight > 0 && length % (1U << header->type / 2) == 0);
}

_Static_assert(NETFOLD_INT8 == 0 && NETFOLD_UINT64 == 7, "two types of each size, as above");

/* Mismatches, sparse blocks and ordered folds are the daemon's. `errands` is NULL in XDP. */
INLINE int take_contribution(struct hook hook, struct step *step, struct errands *errands)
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
    if (completes && !errands)
        return FOR_TC;

    if (fresh)
        *slot = (struct nf_slot){.sequence = header->sequence};
    nf_slot_announce(slot, step->stored, header);
    if (slot->giving)
        fold(step->stored + 1, step->payload, step->in.length, header);
    else
        load_payload(hook, errands, &step->in, step->stored + 1);
    if (step->in.length > 0)
        nf_slot_give(slot, header, step->in.length);
    nf_slot_count(slot, header);
    step->counts->folded_bytes += step->in.length;

    if (errands && completes && node->config.root) {
        send_result(step, errands);
    } else if (errands && completes) {
        nf_slot_make_partial(node, slot, step->stored);
        take_stored(step, errands, 0);
        errands->up = true;
    }
    return NF_ACCEPTED;
}

INLINE int take_probe(struct step *step, struct errands *errands)
{
    const struct nf_header *probe = &step->in.header;
    struct nf_slot *slot = step->slot;
    uint64_t bit = UINT64_C(1) << probe->child;

    if (slot->state == NF_SENT_UP && slot->unanswered >= UNANSWERED_ON_LINK)
        nf_xdp_forget_link(step->lane, NF_PARENT);
    if (slot->state == NF_SENT_UP && !reaches_parent(step))
        return FOR_DAEMON;
    struct nf_reaction reaction = nf_slot_hear_probe(slot, probe);

    if (reaction.repeats) {
        take_stored(step, errands, NF_RESENT);
        errands->takers = bit & nf_slot_takers(slot, step->stored);
    } else {
        nf_node_write_answer(&step->lane->node, probe, reaction, &errands->out.header);
    }
    errands->others = bit & ~errands->takers;
    follow(step, errands, reaction);
    return NF_ACCEPTED;
}

/* ---- The parent's ---- */

INLINE int take_from_parent(struct hook hook, struct step *step, struct errands *errands)
{
    const struct nf_header *header = &step->in.header;

    if (step->slot->slots > 0 || (header->kind == NF_RESULT && !reaches_children(step)))
        return FOR_DAEMON;
    struct nf_reaction reaction = nf_slot_hear_parent(&step->lane->node, step->slot, header);

    if (reaction.finishes) {
        nf_slot_adopt_result(step->slot, step->stored, header, step->in.length);
        load_payload(hook, true, &step->in, step->stored + 1);
        send_result(step, errands);
    } else if (reaction.repeats) {
        take_stored(step, errands, NF_REPAIRED);
        errands->up = true;
    }
    follow(step, errands, reaction);
    return (int)reaction.verdict;
}

/* ---- Either ---- */

INLINE bool same_words(const void *a, const void *b, size_t size)
{
    uint32_t differences = 0;

#pragma unroll
    for (size_t i = 0; i < sizeof(struct nf_xdp_way) / sizeof differences; i++) {
        if (i < size / sizeof differences)
            differences |= ((const uint32_t *)a)[i] ^ ((const uint32_t *)b)[i];
    }
    return differences == 0;
}

/* Only tc sees a VLAN tag that the device has taken off, so only tc learns a link. Replies are made
 * of other neighbours' packets, and could not have the right tag. */
INLINE int check_link(struct hook hook, struct step *step, uint64_t neighbour, bool in_tc)
{
    struct nf_xdp_lane *lane = step->lane;
    const struct nf_xdp_way *heard = &step->in.way;

    if (!is_within(&neighbour, 0, NF_PARENT))
        return FOR_DAEMON;
    struct nf_xdp_way *way = &lane->ways[neighbour];
    if (!same_words(&way->ends, &heard->ends, sizeof way->ends))
        return FOR_DAEMON;
    if (!in_tc)
        return same_words(way, heard, sizeof *way) ? NF_ACCEPTED : FOR_TC;
    if (hook.skb->vlan_present) {
        nf_xdp_forget_link(lane, neighbour);
        return FOR_DAEMON;
    }
    uint64_t family = step->in.v6;
    if (!is_within(&family, 0, 1))
        return FOR_DAEMON;
    *way = *heard;
    if (neighbour == NF_PARENT)
        lane->reaches_parent[family] = true;
    else
        lane->reached[family] |= UINT64_C(1) << neighbour;
    return NF_ACCEPTED;
}

/* Returns a verdict, or who is to give one. */
INLINE int take_step(struct hook hook, struct step *step, struct errands *errands)
{
    const struct nf_header *header = &step->in.header;
    bool from_child = header->kind == NF_CONTRIBUTION || header->kind == NF_PROBE;

    if (from_child && header->child >= step->lane->node.config.children)
        return FOR_DAEMON;
    int link = check_link(hook, step, from_child ? header->child : NF_PARENT, errands);
    if (link != NF_ACCEPTED)
        return link;
    if (from_child && !nf_slot_serves(&step->lane->node, step->slot, header->sequence))
        return NF_STALE;
    if (header->kind == NF_CONTRIBUTION)
        return take_contribution(hook, step, errands);
    if (!errands)
        return FOR_TC;
    return from_child ? take_probe(step, errands) : take_from_parent(hook, step, errands);
}

#endif
