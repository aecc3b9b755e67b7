/* A node's decisions, apart from its memory and its way of sending. Both the node and the XDP
 * program follow these, on the same slots. `stored` is the header that the slot holds. */
#ifndef NF_PROTO_RULES_H
#define NF_PROTO_RULES_H

#include "proto/slot.h"

/* After this many probes without progress, a node flags its answers as stalled. */
#define NF_UNANSWERED_MAX 3
#define NF_LOSS_TTL 3 /* The parent's report of a loss is passed on for this many probes. */

/* ---- Contributions ---- */

/* Whether a contribution matches the first one that the slot got. */
static inline bool nf_slot_agrees(const struct nf_slot *slot, const struct nf_header *stored,
                                  const struct nf_header *header, uint32_t length)
{
    return header->signature == stored->signature && header->type == stored->type &&
           header->op == stored->op && header->collective == stored->collective &&
           !((header->flags ^ stored->flags) & NF_ORDERED) &&
           (length == 0 || slot->length == 0 || length == slot->length);
}

/* A contribution passes through three steps: announce, give if it has a payload, and count. */
static inline void nf_slot_announce(struct nf_slot *slot, struct nf_header *stored,
                                    const struct nf_header *header)
{
    if (slot->seen == 0) {
        *stored = *header;
        stored->flags &= NF_ORDERED;
        slot->first_child = (uint8_t)header->child;
    }
    /* A needless store would stall the comparison that follows until the last fold is written. */
    if (header->flags & NF_FLAGS_MERGED)
        stored->flags |= header->flags & NF_FLAGS_MERGED;
}

static inline void nf_slot_give(struct nf_slot *slot, const struct nf_header *header,
                                uint32_t length)
{
    slot->length = (uint16_t)length;
    slot->weight += header->weight;
    slot->giving |= UINT64_C(1) << header->child;
}

static inline void nf_slot_count(struct nf_slot *slot, const struct nf_header *header)
{
    slot->seen |= UINT64_C(1) << header->child;
    slot->wanting |= (uint64_t) !(header->flags & NF_UNWANTED) << header->child;
}

/* ---- What a slot sends ---- */

static inline void nf_slot_make_partial(const struct nf_node *node, struct nf_slot *slot,
                                        struct nf_header *stored)
{
    slot->state = NF_SENT_UP;
    stored->child = node->config.child;
    stored->weight = (uint16_t)slot->weight;
    stored->flags |= slot->wanting ? 0 : NF_UNWANTED;
}

/* Stores the header of the parent's result. The caller copies the payload. */
static inline void nf_slot_adopt_result(struct nf_slot *slot, struct nf_header *stored,
                                        const struct nf_header *result, uint32_t length)
{
    *stored = *result;
    stored->flags &= NF_FLAGS_INHERITED;
    stored->flags |= result->flags & NF_RESENT ? NF_REPAIRED : 0;
    slot->length = (uint16_t)length;
}

static inline void nf_slot_make_result(struct nf_node *node, struct nf_slot *slot,
                                       struct nf_header *stored)
{
    slot->state = NF_FINISHED;
    slot->stamp = ++node->stamp;
    stored->kind = NF_RESULT;
    stored->child = 0;
    stored->stamp = slot->stamp;
}

/* The children that get the result's payload. A mismatch record goes to all. */
static inline uint64_t nf_slot_recipients(const struct nf_slot *slot,
                                          const struct nf_header *stored)
{
    return stored->flags & NF_MISMATCH ? UINT64_MAX : slot->wanting;
}

static inline void nf_slot_write_probe(const struct nf_node *node, const struct nf_slot *slot,
                                       const struct nf_header *stored, struct nf_header *probe)
{
    *probe = *stored;
    probe->kind = NF_PROBE;
    probe->flags = 0;
    probe->attempt = slot->attempt;
    probe->stamp = node->parent_stamp;
    /* The first two probes after a report of loss ask for the result itself. */
    if (slot->unanswered == NF_UNANSWERED_MAX && slot->loss_ttl < NF_LOSS_TTL - 1)
        probe->stamp -= NF_STAMP_BACKDATE;
}

/* ---- Probes, and the parent ---- */

struct nf_reaction {
    enum nf_verdict verdict;
    uint8_t answer; /* The kind of packet that goes back to the child, or 0. */
    uint8_t flags;  /* That packet's flags. */
    /* Retransmit the result to the child, or the partial result to the parent. */
    bool retransmits;
    bool probes;   /* Send a probe to the parent. */
    bool finishes; /* Finish the slot with the parent's result. */
};

static inline struct nf_reaction nf_slot_on_probe(struct nf_slot *slot,
                                                  const struct nf_header *probe)
{
    struct nf_reaction reaction = {NF_ACCEPTED, NF_PENDING};

    if (probe->sequence != slot->sequence || !(slot->seen >> probe->child & 1)) {
        reaction.answer = NF_REQUEST;
    } else if (slot->state == NF_SENT_UP) {
        if (slot->unanswered == NF_UNANSWERED_MAX)
            reaction.flags = slot->loss_ttl > 0 ? NF_FLAGS_LOSING : NF_STALLED;
        reaction.probes = probe->attempt > slot->attempt;
        if (reaction.probes)
            slot->attempt = probe->attempt;
        if (reaction.probes && slot->unanswered < NF_UNANSWERED_MAX)
            slot->unanswered++;
        if (reaction.probes && slot->loss_ttl > 0)
            slot->loss_ttl--;
    } else if (slot->state == NF_FINISHED && nf_reached(probe->stamp, slot->stamp)) {
        /* The child has something that left after the result did: the result is lost. */
        reaction = (struct nf_reaction){NF_ACCEPTED, .retransmits = true};
    } else if (slot->state == NF_FINISHED) {
        /* The probe may have crossed the result. A copy would only lengthen the queue. */
        reaction.flags = NF_DONE;
    }
    return reaction;
}

static inline void nf_node_write_answer(const struct nf_node *node, const struct nf_header *probe,
                                        struct nf_reaction reaction, struct nf_header *answer)
{
    *answer = *probe;
    answer->kind = reaction.answer;
    answer->flags = reaction.flags;
    answer->stamp = node->stamp;
}

static inline struct nf_reaction
nf_slot_on_parent_packet(struct nf_node *node, struct nf_slot *slot, const struct nf_header *header)
{
    struct nf_reaction reaction = {NF_ACCEPTED};

    if (header->sequence != slot->sequence || slot->state == NF_FOLDING)
        return (struct nf_reaction){NF_STALE};
    if (slot->state == NF_FINISHED)
        return (struct nf_reaction){NF_DUPLICATE};
    if (nf_reached(header->stamp, node->parent_stamp))
        node->parent_stamp = header->stamp;

    if (header->kind == NF_RESULT)
        return (struct nf_reaction){NF_ACCEPTED, .finishes = true};
    if (nf_reports_loss(header))
        slot->loss_ttl = NF_LOSS_TTL;
    if (header->kind == NF_REQUEST) {
        /* A probe that left before the last copy says nothing about that copy. */
        if (header->attempt <= slot->repaired)
            return (struct nf_reaction){NF_DUPLICATE};
        slot->repaired = slot->attempt;
        reaction.retransmits = true;
    } else if (header->flags & NF_DONE) {
        reaction.probes = true;
    } else if (!(header->flags & NF_STALLED)) {
        slot->unanswered = slot->loss_ttl = 0;
    }
    return reaction;
}

#endif
