#include "proto/node.h"

#include "base/numbers.h"
#include "reduce/fold.h"

#include <stdlib.h>
#include <string.h>

#define UNANSWERED_MAX 3 /* probes passed up in vain before the children are told */

enum slot_state {
    FOLDING,  /* waits for children */
    SENT_UP,  /* holds the partial result, and waits for the parent */
    FINISHED, /* holds the result */
};

struct slot {
    uint64_t seen;    /* a bit for each child that has contributed */
    uint64_t wanting; /* those of them that want the result's payload */
    uint32_t sequence;
    uint32_t stamp;    /* FINISHED: the node's stamp when the result left */
    uint32_t attempt;  /* SENT_UP: the last probe passed up */
    uint32_t repaired; /* SENT_UP: `attempt` when the partial result was last sent again */
    uint16_t length;   /* payload bytes */
    uint32_t weight;   /* ranks folded so far */
    uint8_t state;
    uint8_t first_child;
    uint8_t unanswered; /* SENT_UP: probes passed up since the parent last said "pending" */
};

struct child {
    struct nf_route route; /* as its last packet came */
    uint32_t batch;
};

struct nf_node {
    struct nf_node_config config;
    struct nf_sink *sink;
    struct nf_counters *counters;
    const struct nf_kernels *kernels;
    uint64_t everyone;     /* the bitmap of a full slot */
    uint32_t stamp;        /* results made so far */
    uint32_t parent_stamp; /* the newest stamp from the parent */
    /* 2W slots. A child that sends s + 2W holds result s + W, so every child sent s + W, so every
     * child holds result s: its slot is free. */
    struct slot *slots;
    /* Each slot's header and payload, end to end, so that a run of results is one buffer. */
    char *packets;
    /* Totals of 16-bit floats. W are enough: s + W cannot arrive while s is being folded. */
    float *wide;
    struct child children[NF_CHILDREN_MAX];
};

static size_t packets_size(uint32_t window, uint32_t block)
{
    return nf_divide_up(2 * (size_t)window * (NF_HEADER_SIZE + block), NF_CACHE_LINE) *
           NF_CACHE_LINE;
}

static size_t wide_size(uint32_t window, uint32_t block)
{
    return (size_t)window * 2 * block;
}

size_t nf_node_memory(uint32_t window, uint32_t block)
{
    return sizeof(struct nf_node) + 2 * (size_t)window * sizeof(struct slot) +
           packets_size(window, block) + wide_size(window, block);
}

static size_t index_of(const struct nf_node *node, uint32_t sequence)
{
    return sequence & (2 * node->config.window - 1);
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
    node->packets = aligned_alloc(NF_CACHE_LINE, packets_size(config->window, config->block));
    node->wide = malloc(wide_size(config->window, config->block));
    if (!node->slots || !node->packets || !node->wide) {
        nf_node_destroy(node);
        return NULL;
    }
    for (uint32_t i = 0; i < 2 * config->window; i++) {
        uint32_t sequence = config->first_sequence + i;

        node->slots[index_of(node, sequence)].sequence = sequence;
    }
    return node;
}

void nf_node_destroy(struct nf_node *node)
{
    if (!node)
        return;
    free(node->slots);
    free(node->packets);
    free(node->wide);
    free(node);
}

/* The slot's stored packet. The payload follows the header. */
static struct nf_header *stored(const struct nf_node *node, const struct slot *slot)
{
    size_t index = (size_t)(slot - node->slots);

    return (void *)(node->packets + index * (NF_HEADER_SIZE + node->config.block));
}

static struct nf_fold fold_in(const struct nf_node *node, const struct slot *slot)
{
    struct nf_header *header = stored(node, slot);
    size_t wide_index = slot->sequence & (node->config.window - 1);

    return (struct nf_fold){
        .kernels = &node->kernels->of[header->type],
        .type = header->type,
        .op = header->op,
        .count = slot->length / nf_type_size(header->type),
        .value = header + 1,
        .wide = node->wide + wide_index * (node->config.block / 2),
    };
}

/* ---- Sending ---- */

/* A mismatch record goes to every child. */
static uint32_t result_length(const struct nf_node *node, const struct slot *slot, uint32_t child)
{
    return slot->wanting >> child & 1 || stored(node, slot)->flags & NF_MISMATCH ? slot->length : 0;
}

static void send_stored(struct nf_node *node, const struct slot *slot, uint32_t length,
                        const struct nf_route *route, uint32_t batch)
{
    const struct nf_header *header = stored(node, slot);

    node->sink->send(node->sink, &(struct nf_send){route, header, header + 1, length, batch, true});
}

/* Not lasting: the slot may be reused while a needless copy still waits in the sink. */
static void send_again(struct nf_node *node, const struct slot *slot, uint32_t length,
                       const struct nf_route *route, uint32_t batch, uint8_t flag)
{
    const struct nf_header *original = stored(node, slot);
    struct nf_header header = *original;

    header.flags |= flag;
    node->counters->resent_bytes += length;
    node->sink->send(node->sink,
                     &(struct nf_send){route, &header, original + 1, length, batch, false});
}

static void send_header(struct nf_node *node, const struct nf_route *route,
                        const struct nf_header *header)
{
    node->sink->send(node->sink,
                     &(struct nf_send){route, header, NULL, 0, NF_BATCH_PACKETS_MAX, false});
}

static void send_result(struct nf_node *node, struct slot *slot)
{
    struct nf_header *header = stored(node, slot);

    slot->state = FINISHED;
    slot->stamp = ++node->stamp;
    header->kind = NF_RESULT;
    header->child = 0;
    header->stamp = slot->stamp;
    for (uint32_t i = 0; i < node->config.children; i++) {
        uint32_t length = result_length(node, slot, i);

        node->counters->result_bytes += length;
        send_stored(node, slot, length, &node->children[i].route, node->children[i].batch);
    }
}

static void send_partial(struct nf_node *node, struct slot *slot)
{
    struct nf_header *header = stored(node, slot);

    slot->state = SENT_UP;
    header->child = node->config.child;
    header->weight = (uint16_t)slot->weight;
    header->flags |= slot->wanting ? 0 : NF_UNWANTED;
    send_stored(node, slot, slot->length, &node->config.parent, header->batch);
}

static void send_probe(struct nf_node *node, const struct slot *slot)
{
    struct nf_header header = *stored(node, slot);

    header.kind = NF_PROBE;
    header.flags = 0;
    header.attempt = slot->attempt;
    header.stamp = node->parent_stamp;
    send_header(node, &node->config.parent, &header);
}

/* ---- Contributions ---- */

static struct nf_claim claim_of(const struct nf_header *header, unsigned child)
{
    return (struct nf_claim){header->signature, header->op, header->type, (uint8_t)child};
}

static bool agrees(const struct slot *slot, const struct nf_header *first,
                   const struct nf_packet *packet)
{
    const struct nf_header *header = &packet->header;

    return header->signature == first->signature && header->type == first->type &&
           header->op == first->op && header->collective == first->collective &&
           (packet->length == slot->length || packet->length == 0 || slot->length == 0);
}

/* From here on the slot only counts its children, and the record is its result. */
static void store_mismatch(struct nf_node *node, struct slot *slot, const void *record)
{
    struct nf_header *header = stored(node, slot);

    header->flags |= NF_MISMATCH;
    slot->length = sizeof(struct nf_mismatch);
    memcpy(header + 1, record, slot->length);
}

static void fold_payload(struct nf_node *node, struct slot *slot, const struct nf_packet *packet)
{
    bool first = slot->length == 0;

    slot->length = (uint16_t)packet->length;
    slot->weight += packet->header.weight;
    node->counters->folded_bytes += packet->length;

    struct nf_fold fold = fold_in(node, slot);
    if (first)
        nf_fold_first(&fold, packet->payload, packet->header.weight);
    else
        nf_fold_next(&fold, packet->payload, packet->header.weight);
}

static void absorb(struct nf_node *node, struct slot *slot, const struct nf_packet *packet)
{
    const struct nf_header *header = &packet->header;
    struct nf_header *first = stored(node, slot);

    if (slot->seen == 0) {
        *first = *header;
        first->flags = 0;
        slot->first_child = (uint8_t)header->child;
    }
    first->flags |= header->flags & (NF_CONGESTED | NF_REPAIRED);
    if (first->flags & NF_MISMATCH)
        return;
    if (header->flags & NF_MISMATCH) {
        store_mismatch(node, slot, packet->payload);
    } else if (!agrees(slot, first, packet)) {
        struct nf_mismatch record = {
            .host = node->config.host,
            .claims = {claim_of(first, slot->first_child), claim_of(header, header->child)},
            .collectives = {first->collective, header->collective},
        };
        node->counters->mismatches++;
        store_mismatch(node, slot, &record);
    } else if (packet->length > 0) {
        fold_payload(node, slot, packet);
    }
}

static void complete(struct nf_node *node, struct slot *slot)
{
    if (slot->length > 0 && !(stored(node, slot)->flags & NF_MISMATCH)) {
        struct nf_fold fold = fold_in(node, slot);

        nf_fold_finish(&fold, slot->weight, node->config.root);
    }
    if (node->config.root)
        send_result(node, slot);
    else
        send_partial(node, slot);
}

static bool can_fold(const struct nf_node *node, const struct nf_packet *packet)
{
    const struct nf_header *header = &packet->header;

    if (!nf_op_applies(header->op, header->type) || packet->length > node->config.block)
        return false;
    if (packet->length == 0 || header->flags & NF_MISMATCH)
        return true;
    return packet->length % nf_type_size(header->type) == 0 && header->weight > 0;
}

static enum nf_verdict take_contribution(struct nf_node *node, struct slot *slot,
                                         const struct nf_packet *packet,
                                         const struct nf_route *from)
{
    const struct nf_header *header = &packet->header;
    uint64_t bit = UINT64_C(1) << header->child;

    if (!can_fold(node, packet))
        return NF_MALFORMED;
    if (header->sequence != slot->sequence)
        *slot = (struct slot){.sequence = header->sequence};
    if (slot->seen & bit)
        return NF_DUPLICATE;
    node->children[header->child] = (struct child){*from, header->batch};
    absorb(node, slot, packet);
    slot->seen |= bit;
    slot->wanting |= header->flags & NF_UNWANTED ? 0 : bit;
    if (slot->seen == node->everyone)
        complete(node, slot);
    return NF_ACCEPTED;
}

/* ---- Probes ---- */

static void answer(struct nf_node *node, const struct nf_header *probe, const struct nf_route *to,
                   enum nf_kind kind, uint8_t flags)
{
    struct nf_header header = *probe;

    header.kind = (uint8_t)kind;
    header.flags = flags;
    header.stamp = node->stamp;
    send_header(node, to, &header);
}

static void take_probe(struct nf_node *node, struct slot *slot, const struct nf_header *probe,
                       const struct nf_route *from)
{
    if (probe->sequence != slot->sequence || !(slot->seen >> probe->child & 1)) {
        answer(node, probe, from, NF_REQUEST, 0);
    } else if (slot->state == FOLDING) {
        answer(node, probe, from, NF_PENDING, 0);
    } else if (slot->state == SENT_UP) {
        answer(node, probe, from, NF_PENDING, slot->unanswered == UNANSWERED_MAX ? NF_STALLED : 0);
        if (probe->attempt > slot->attempt) {
            slot->attempt = probe->attempt;
            slot->unanswered = (uint8_t)nf_min(slot->unanswered + 1U, UNANSWERED_MAX);
            send_probe(node, slot);
        }
    } else if (nf_reached(probe->stamp, slot->stamp)) {
        /* The child has something that left after the result did: the result is lost. */
        send_again(node, slot, result_length(node, slot, probe->child), from,
                   node->children[probe->child].batch, NF_RESENT);
    } else {
        /* The probe may have crossed the result. A copy would only lengthen the queue. */
        answer(node, probe, from, NF_PENDING, NF_DONE);
    }
}

static enum nf_verdict from_child(struct nf_node *node, struct slot *slot,
                                  const struct nf_packet *packet, const struct nf_route *from)
{
    const struct nf_header *header = &packet->header;
    bool next_use =
        slot->state == FINISHED && header->sequence == slot->sequence + 2 * node->config.window;

    if (header->child >= node->config.children)
        return NF_MALFORMED;
    if (header->sequence != slot->sequence && !next_use)
        return NF_STALE;
    if (header->kind == NF_CONTRIBUTION)
        return take_contribution(node, slot, packet, from);
    take_probe(node, slot, header, from);
    return NF_ACCEPTED;
}

/* ---- The parent's packets ---- */

static void take_result(struct nf_node *node, struct slot *slot, const struct nf_packet *packet)
{
    struct nf_header *header = stored(node, slot);

    *header = packet->header;
    header->flags &= NF_FLAGS_INHERITED;
    if (packet->header.flags & NF_RESENT)
        header->flags |= NF_REPAIRED;
    slot->length = (uint16_t)packet->length;
    memcpy(header + 1, packet->payload, packet->length);
    send_result(node, slot);
}

static enum nf_verdict from_parent(struct nf_node *node, struct slot *slot,
                                   const struct nf_packet *packet)
{
    const struct nf_header *header = &packet->header;

    if (node->config.root || packet->length > node->config.block)
        return NF_MALFORMED;
    if (header->sequence != slot->sequence || slot->state == FOLDING)
        return NF_STALE;
    if (slot->state == FINISHED)
        return NF_DUPLICATE;
    if (nf_reached(header->stamp, node->parent_stamp))
        node->parent_stamp = header->stamp;

    if (header->kind == NF_RESULT) {
        take_result(node, slot, packet);
    } else if (header->kind == NF_REQUEST) {
        /* A probe that left before the last copy says nothing about that copy. */
        if (header->attempt <= slot->repaired)
            return NF_DUPLICATE;
        slot->repaired = slot->attempt;
        send_again(node, slot, slot->length, &node->config.parent, stored(node, slot)->batch,
                   NF_REPAIRED);
    } else if (header->flags & NF_DONE) {
        send_probe(node, slot);
    } else if (!(header->flags & NF_STALLED)) {
        slot->unanswered = 0;
    }
    return NF_ACCEPTED;
}

enum nf_verdict nf_node_receive(struct nf_node *node, const struct nf_packet *packet,
                                const struct nf_route *from)
{
    struct slot *slot = &node->slots[index_of(node, packet->header.sequence)];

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
