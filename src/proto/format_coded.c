/* A block of scales serves a group of the lane's blocks, called a turn, and goes almost a window
 * ahead of them. So the link stays busy, and the scales take only a window's memory, however long
 * the vector is. */
#include "proto/own_segment.h"

#include <string.h>

#define TURNS_IN_WINDOW 8

/* A lane sends the scales of `ahead` turns. After that, each turn is followed by the next scales.
 */
struct schedule {
    uint64_t turn_size; /* In blocks. */
    uint64_t turns;
    uint64_t ahead;
};

static uint64_t elements_in(const struct nf_operation *operation, struct nf_span bytes)
{
    return nf_span_size(bytes) >> __builtin_ctz(operation->size);
}

/* Returns the size in bytes of one block's scales. */
static uint32_t scales_size(const struct nf_operation *operation)
{
    uint64_t each =
        elements_in(operation, (struct nf_span){0, nf_min(operation->stride, operation->bytes)});

    return nf_type_size(operation->codec->scale_type) *
           (operation->codec->scales_each ? (uint32_t)each : 1);
}

/* Scales are at most W slots before the last block that they serve. They are overwritten 2W slots
 * on, by when that block has its result. */
static struct schedule schedule_of(const struct nf_lane *lane)
{
    uint32_t turn_size =
        (uint32_t)nf_min(nf_max(lane->plan->block / scales_size(lane->operation), 1),
                         nf_max(lane->window / TURNS_IN_WINDOW, 1));
    uint64_t turns = nf_divide_up(nf_span_size(lane->stripe), turn_size);

    return (struct schedule){turn_size, turns, nf_min((lane->window + 1) / (turn_size + 1), turns)};
}

static uint64_t begin(struct nf_lane *lane)
{
    uint64_t blocks = nf_format_plain.begin(lane);
    uint64_t turns = lane->operation->codec->measure ? schedule_of(lane).turns : 0;

    lane->operation->missing += turns;
    return blocks + turns;
}

static enum nf_workspace_use workspace_use(const struct nf_operation *operation)
{
    return nf_dense_workspace_use(operation, operation->codec->type);
}

static uint32_t scales_at(const struct nf_lane *lane, uint32_t sequence)
{
    return (sequence & (2 * lane->window - 1)) * lane->plan->block;
}

static bool peek_scales(const struct nf_lane *lane, struct schedule schedule, uint64_t turn,
                        struct nf_block_descriptor *descriptor)
{
    uint64_t first = turn * schedule.turn_size;

    descriptor->is_scales = true;
    descriptor->turn =
        (struct nf_span){first, nf_min(first + schedule.turn_size, nf_span_size(lane->stripe))};
    return true;
}

static bool peek_block(const struct nf_lane *lane, struct schedule schedule, uint64_t place,
                       struct nf_block_descriptor *descriptor)
{
    uint64_t turn = place / schedule.turn_size;
    /* How many slots the lane had taken before this turn's scales. */
    uint64_t scales_sent = turn;

    if (turn >= schedule.ahead)
        scales_sent += (turn - schedule.ahead + 1) * schedule.turn_size;
    uint32_t sequence = lane->next - (uint32_t)(lane->sent - scales_sent);
    descriptor->bytes = nf_operation_block(lane->operation, lane->stripe, place);
    descriptor->scales = scales_at(lane, sequence) +
                         (uint32_t)(place % schedule.turn_size) * scales_size(lane->operation);
    return !nf_lane_outstanding(lane, sequence) && !lane->operation->mismatched;
}

static bool peek(struct nf_lane *lane, struct nf_block_descriptor *descriptor)
{
    if (!lane->operation->codec->measure)
        return nf_format_plain.peek(lane, descriptor);

    struct schedule schedule = schedule_of(lane);
    if (lane->sent < schedule.ahead)
        return peek_scales(lane, schedule, lane->sent, descriptor);
    uint64_t rounds = (lane->sent - schedule.ahead) / (schedule.turn_size + 1);
    /* This is the next turn whose scales have not been sent. */
    uint64_t turn = nf_min(schedule.ahead + rounds, schedule.turns);
    if (turn < schedule.turns &&
        (lane->sent - schedule.ahead) % (schedule.turn_size + 1) == schedule.turn_size)
        return peek_scales(lane, schedule, turn, descriptor);
    return peek_block(lane, schedule, lane->sent - turn, descriptor);
}

static struct nf_coding coding_of(const struct nf_lane *lane, const struct nf_block *block)
{
    const struct nf_operation *operation = block->operation;

    return (struct nf_coding){
        .scales = operation->codec->measure ? lane->scales + block->descriptor.scales : NULL,
        .count = elements_in(operation, block->descriptor.bytes),
        .ranks = operation->collective == NF_TASK ? operation->role.senders : lane->plan->ranks,
        .average = operation->op == NETFOLD_AVG,
    };
}

static bool is_declined(const struct nf_codec *codec, const struct nf_coding *coding)
{
    return codec->declines && codec->declines(coding->scales);
}

static uint32_t scales_length(const struct nf_block *block)
{
    return (uint32_t)nf_span_size(block->descriptor.turn) * scales_size(block->operation);
}

static bool is_sender(const struct nf_operation *operation)
{
    return nf_span_size(operation->gives) > 0;
}

static void pack_scales(const struct nf_lane *lane, const struct nf_block *block,
                        struct nf_packet_buffer *packet)
{
    const struct nf_operation *operation = block->operation;
    struct nf_span stripe = nf_operation_stripe(operation, lane->header.lane);
    char *scales = packet->scratch;

    packet->header.type = (uint8_t)operation->codec->scale_type;
    packet->header.op = NETFOLD_MAX;
    packet->header.flags = 0;
    if (!is_sender(operation))
        return;
    packet->send.length = scales_length(block);
    /* The vector's last block may be short, and leave some scales unwritten. */
    memset(scales, 0, packet->send.length);
    for (uint64_t place = block->descriptor.turn.first; place < block->descriptor.turn.end;
         place++) {
        struct nf_span bytes = nf_operation_block(operation, stripe, place);

        operation->codec->measure(scales, (const char *)operation->input + bytes.first,
                                  elements_in(operation, bytes));
        scales += scales_size(operation);
    }
    packet->send.payload = packet->scratch;
}

static void pack(const struct nf_lane *lane, const struct nf_block *block,
                 struct nf_packet_buffer *packet)
{
    const struct nf_operation *operation = block->operation;
    const struct nf_codec *codec = operation->codec;
    struct nf_coding coding = coding_of(lane, block);

    if (block->descriptor.is_scales) {
        pack_scales(lane, block, packet);
        return;
    }
    if (is_declined(codec, &coding)) {
        nf_format_plain.pack(lane, block, packet);
        return;
    }
    if (is_sender(operation) && !nf_block_is_kept(block)) {
        codec->encode(packet->scratch,
                      (const char *)operation->input + block->descriptor.bytes.first, &coding);
        packet->send.payload = packet->scratch;
        packet->send.length = (uint32_t)coding.count * codec->size;
    }
    packet->header.type = (uint8_t)codec->type;
    if (codec->op != NF_CALLERS_OP) {
        packet->header.op = (uint16_t)codec->op;
        packet->header.flags = 0;
    }
    if (!nf_operation_wants(operation, block->descriptor.bytes))
        packet->header.flags |= NF_UNWANTED;
}

static void decode(const struct nf_operation *operation, struct nf_span bytes, const void *wire,
                   const struct nf_coding *coding)
{
    _Alignas(NF_CACHE_LINE) char values[2 * NF_BLOCK_MAX];

    operation->codec->decode(values, wire, coding);
    nf_operation_store(operation, bytes, values);
}

static void decode_with_own(const struct nf_lane *lane, const struct nf_block *block,
                            const struct nf_packet *others, const struct nf_coding *coding)
{
    const struct nf_operation *operation = block->operation;
    const struct nf_codec *codec = operation->codec;
    _Alignas(NF_CACHE_LINE) char own[NF_BLOCK_MAX];
    _Alignas(NF_CACHE_LINE) char total[NF_BLOCK_MAX];

    codec->encode(own, (const char *)operation->input + block->descriptor.bytes.first, coding);
    nf_own_segment_fold(lane->plan, codec->type, codec->op, total, others->payload, own,
                        others->length);
    decode(operation, block->descriptor.bytes, total, coding);
}

static bool unpack(const struct nf_lane *lane, const struct nf_block *block,
                   const struct nf_packet *result)
{
    const struct nf_operation *operation = block->operation;
    struct nf_coding coding = coding_of(lane, block);

    if (block->descriptor.is_scales) {
        if (result->length != scales_length(block))
            return false;
        memcpy(lane->scales + scales_at(lane, result->header.sequence), result->payload,
               result->length);
        return true;
    }
    if (is_declined(operation->codec, &coding) ||
        !nf_operation_wants(operation, block->descriptor.bytes))
        return nf_format_plain.unpack(lane, block, result);
    if (result->length != coding.count * operation->codec->size)
        return false;
    if (nf_block_is_kept(block))
        decode_with_own(lane, block, result, &coding);
    else
        decode(operation, block->descriptor.bytes, result->payload, &coding);
    return true;
}

const struct nf_payload_format nf_format_coded = {
    .begin = begin,
    .workspace_use = workspace_use,
    .peek = peek,
    .pack = pack,
    .unpack = unpack,
};
