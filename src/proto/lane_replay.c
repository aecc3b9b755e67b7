/* A lane that loses its tree goes on with the same blocks on another one.
 *
 * A result shows that every rank has sent the block, and so holds all results up to W before it. So
 * only W blocks can be in doubt, and a history of W entries covers them. If some rank has a block's
 * result, that is relayed. Otherwise no input has been overwritten, and the block is folded again.
 *
 * The holdings are two bitmaps, indexed by sequence, which the ranks OR together: 2W bits for the
 * results that are held, and 4W for where the ranks' windows start. */
#include "proto/lane.h"

#include <stdlib.h>
#include <string.h>

static struct nf_replay_entry *entry_of(const struct nf_lane *lane, uint32_t sequence)
{
    return &lane->history[sequence & (lane->window - 1)];
}

static void copy_payload(const struct nf_lane *lane, struct nf_replay_entry *entry)
{
    char *place = lane->history_payloads + (size_t)(entry - lane->history) * lane->plan->block;

    if (entry->length > 0 && entry->payload != place) {
        nf_prefetch_ahead(place, lane->plan->block,
                          (uint64_t)(lane->history + lane->window - entry) * lane->plan->block);
        memcpy(place, entry->payload, entry->length);
    }
    entry->payload = place;
}

static void record_input(const struct nf_lane *lane, const struct nf_block *block,
                         uint32_t sequence)
{
    struct nf_replay_entry *entry = entry_of(lane, sequence);
    struct nf_packet_buffer packet;

    nf_lane_pack(lane, block, sequence, &packet);
    *entry = (struct nf_replay_entry){packet.header, packet.send.payload,
                                      (uint16_t)packet.send.length, block->workspace_use};
    if (!block->early || entry->payload == packet.scratch)
        copy_payload(lane, entry);
}

/* An early block's entry is replaced before the caller gets its buffers back, so it can point into
 * them. Most of a large operation is therefore never copied. An operation that only copies can
 * always be folded again, so its results are not kept. */
void nf_lane_record_history(struct nf_lane *lane, uint32_t sequence, const struct nf_packet *result)
{
    const struct nf_block *block = nf_lane_block(lane, sequence);
    const struct nf_operation *operation = block->operation;
    struct nf_replay_entry *entry = entry_of(lane, sequence);

    if (!operation) /* It is replayed for another rank's sake, and keeps its entry. */
        return;
    /* In a sparse block, a bare result is an empty slot. Otherwise the rank did not want it. */
    if ((result->length == 0 && !operation->format->multi_slot) ||
        result->header.flags & NF_MISMATCH || nf_operation_copies(operation)) {
        record_input(lane, block, sequence);
        return;
    }
    *entry = (struct nf_replay_entry){
        {.sequence = sequence,
         .signature = operation->signature,
         .collective = (uint8_t)operation->collective},
        .length = (uint16_t)result->length,
        .workspace_use = block->workspace_use,
        .is_result = true,
    };
    if (block->early && operation->format->find_result)
        entry->payload = operation->format->find_result(block, result->length);
    if (!entry->payload) {
        entry->payload = result->payload;
        copy_payload(lane, entry);
    }
}

/* ---- Holdings ---- */

static size_t held_bit(const struct nf_lane *lane, uint32_t sequence)
{
    return sequence & (2 * lane->window - 1);
}

static size_t start_bit(const struct nf_lane *lane, uint32_t sequence)
{
    return 2 * (size_t)lane->window + (sequence & (4 * lane->window - 1));
}

size_t nf_lane_holdings_size(uint32_t window)
{
    return nf_bits_size(6 * (size_t)window);
}

/* A sparse result counts only whole: a second fold could round its other fragments differently. */
static void reopen_if_partial(struct nf_lane *lane, uint32_t first)
{
    const struct nf_block *head = nf_lane_block(lane, first);
    uint32_t done = 0;

    for (uint32_t i = 0; i < head->descriptor.slots; i++)
        done += nf_lane_block(lane, first + i)->state == NF_BLOCK_DONE;
    if (done == 0 || done == head->descriptor.slots)
        return;
    head->operation->missing += done;
    head->operation->format->discard_partial(head);
    for (uint32_t i = 0; i < head->descriptor.slots; i++) {
        nf_lane_set_state(lane, nf_lane_block(lane, first + i), NF_BLOCK_WAITING);
        entry_of(lane, first + i)->is_result = false;
    }
}

static void pass_finished(struct nf_lane *lane)
{
    while (!nf_lane_idle(lane) && (!nf_lane_block(lane, lane->base)->operation ||
                                   nf_lane_block(lane, lane->base)->state == NF_BLOCK_DONE))
        lane->base++;
}

/* A stand-in at an aggregator can be lost too. The window then becomes what it would be without the
 * replay: the blocks that this rank had finished are finished, and the others were sent. */
static void abandon_replay(struct nf_lane *lane)
{
    for (pass_finished(lane); lane->replay_left > 0; lane->replay_left--, pass_finished(lane)) {
        struct nf_block *block = nf_lane_block(lane, lane->next);

        *block = lane->replay[lane->next++ - lane->replay_first];
        block->state = NF_BLOCK_WAITING;
    }
    free(lane->replay);
    lane->replay = NULL;
}

void nf_lane_fence(struct nf_lane *lane, uint8_t *holdings)
{
    lane->fenced = true;
    abandon_replay(lane);
    lane->base = nf_lane_window_start(lane);
    for (uint32_t first = lane->base; first != lane->next;
         first += nf_lane_block(lane, first)->descriptor.slots)
        reopen_if_partial(lane, first);
    for (struct nf_replay_entry *entry = lane->history; entry < lane->history + lane->window;
         entry++) {
        copy_payload(lane, entry);
        if (entry->is_result)
            nf_bits_set(holdings, held_bit(lane, entry->header.sequence));
    }
    nf_bits_set(holdings, start_bit(lane, lane->base));
}

static struct nf_block replay_of(const struct nf_lane *lane, uint32_t sequence, bool relayed)
{
    const struct nf_block *old = nf_lane_outstanding(lane, sequence);
    struct nf_block block = {
        .descriptor = {.slots = 1},
        .state = NF_BLOCK_DONE,
        .replayed = true,
        .relayed = relayed,
        .workspace_use = old ? old->workspace_use : entry_of(lane, sequence)->workspace_use,
    };

    if (old) {
        block.operation = old->operation;
        block.descriptor = old->descriptor;
        block.lead = old->lead;
    }
    return block;
}

uint32_t nf_lane_replay_start(const struct nf_lane *lane, const uint8_t *holdings)
{
    uint32_t first = lane->base - lane->window;

    while (first != lane->base && !nf_bits_get(holdings, start_bit(lane, first)))
        first++;
    return first;
}

bool nf_lane_rewind(struct nf_lane *lane, const uint8_t *holdings)
{
    uint32_t first = nf_lane_replay_start(lane, holdings);
    uint32_t count = lane->next - first;

    lane->replay = calloc(count + 1, sizeof *lane->replay);
    if (!lane->replay)
        return false;
    for (uint32_t i = 0; i < count; i++)
        lane->replay[i] = replay_of(
            lane, first + i, i < lane->window && nf_bits_get(holdings, held_bit(lane, first + i)));
    lane->replay_left = count;
    lane->replay_first = lane->base = lane->next = lane->last_sent = first;
    lane->in_flight = lane->requested = lane->stamp = 0;
    lane->timeouts = lane->unhealthy_timeouts = lane->losses = 0;
    memset(lane->unfinished, 0, sizeof lane->unfinished);
    lane->scan_at = NF_NEVER;
    lane->fenced = false;
    return true;
}

/* A relayed block is a broadcast. Every rank that has the result gives it, since a bitwise OR of
 * equal bytes changes nothing. */
void nf_lane_repack(const struct nf_lane *lane, const struct nf_block *block, uint32_t sequence,
                    struct nf_packet_buffer *packet)
{
    const struct nf_replay_entry *entry = entry_of(lane, sequence);
    struct nf_header *header = &packet->header;

    if (block->operation) {
        nf_lane_pack(lane, block, sequence, packet);
    } else {
        *header = lane->header;
        header->kind = NF_CONTRIBUTION;
        header->sequence = sequence;
        header->signature = entry->header.signature;
        header->weight = 1;
        header->collective = entry->header.collective;
        header->type = entry->header.type;
        header->op = entry->header.op;
        header->flags = entry->header.flags | NF_UNWANTED;
        packet->send = (struct nf_send){&lane->parent, header, entry->payload, entry->length};
    }
    if (!block->relayed)
        return;
    header->type = NETFOLD_UINT8;
    header->op = NETFOLD_BOR;
    header->flags &= NF_UNWANTED;
    if (block->operation || !entry->is_result)
        packet->send.length = 0;
}
