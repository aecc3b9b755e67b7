#include "proto/operation.h"

#include "proto/own_segment.h"
#include "proto/payload_format.h"
#include "proto/sparse.h"
#include "reduce/quantized.h"

#include <string.h>

/* A segment sends this many blocks, a whole batch, before the next has its turn. */
#define TURN_BLOCKS 64
/* When stripes interleave, a vector is cut into this many chunks, but none is shorter than so many
 * blocks. Each jump between chunks starts the processor's prefetching afresh. */
#define CHUNKS 128
#define CHUNK_BLOCKS_MIN 16
/* A broadcast or a reduce takes one more tree for each so many bytes. */
#define FORWARDED_STRIPE (128 * NF_KIB)
/* Stripes of between so many blocks are evened out. Shorter ones would need much smaller blocks,
 * and in longer ones a block makes little difference. */
#define EVEN_STRIPE_MIN 8
#define EVEN_STRIPE_MAX 128

uint32_t nf_operation_segments(const struct nf_operation *operation, uint32_t ranks)
{
    bool segmented =
        operation->collective == NF_REDUCE_SCATTER || operation->collective == NF_ALLGATHER;

    return segmented ? ranks : 1;
}

uint32_t nf_operation_element_size(const struct nf_operation *operation, const struct nf_plan *plan)
{
    const struct nf_operator *plugin = nf_catalog_get(plan->catalog, operation->op);

    return plugin ? plugin->size : nf_type_size(operation->type);
}

unsigned nf_operation_choose_quantized(const struct nf_operation *operation,
                                       const struct nf_plan *plan)
{
    if (operation->bytes == 0 || !nf_type_is_float(operation->type))
        return 0;
    uint64_t bytes = operation->bytes_before + operation->bytes + operation->bytes_after;
    unsigned type = nf_quantized_choose(plan->modes.wire, operation->type, operation->op,
                                        bytes / nf_type_size(nf_type_part(operation->type)));

    return type != 0 && nf_quantized_capacity(type, plan->block) > 0 ? type : 0;
}

bool nf_operation_rounds_on_edges(const struct nf_operation *operation, const struct nf_plan *plan)
{
    const struct nf_sparse *sparse = operation->sparse;
    unsigned type = sparse ? sparse->rows.type : operation->type;
    unsigned op = sparse ? sparse->op : operation->op;
    const struct nf_codec *codec = nf_codec_choose(plan->modes, type, op);

    if (sparse ? nf_quantized_choose(plan->modes.wire, type, op, UINT64_MAX)
               : nf_operation_choose_quantized(operation, plan))
        return true;
    return plan->modes.reproducible != NF_REPRODUCIBLE_OFF &&
           nf_type_is_half(codec ? codec->type : type);
}

void nf_operation_lay_out(struct nf_operation *operation, const struct nf_plan *plan, uint32_t rank)
{
    operation->size = nf_operation_element_size(operation, plan);

    uint64_t segment = operation->count * operation->size;
    struct nf_span own = {rank * segment, (rank + 1) * segment};

    operation->rank = rank;
    operation->segment = segment;
    operation->bytes = segment * nf_operation_segments(operation, plan->ranks);
    operation->gives = operation->takes = (struct nf_span){0, operation->bytes};
    if (operation->collective == NF_REDUCE && rank != operation->root)
        operation->takes.end = 0;
    else if (operation->collective == NF_BROADCAST && rank != operation->root)
        operation->gives.end = 0;
    else if (operation->collective == NF_REDUCE_SCATTER)
        operation->takes = own;
    else if (operation->collective == NF_ALLGATHER)
        operation->gives = own;
    if (operation->collective == NF_TASK || operation->collective == NF_BY_KEY) {
        operation->gives = nf_span_intersect(operation->gives, operation->role.gives);
        operation->takes.end = operation->role.takes ? operation->bytes : 0;
    }
}

/* Calls with the same number that differ only in the root, or only in a count below 2^32, never
 * share a signature by chance. */
uint32_t nf_operation_signature(const struct nf_operation *operation, uint64_t number)
{
    uint64_t count = operation->count;
    uint64_t kind = nf_mix(operation->salt) + ((uint64_t)operation->op << 8 | operation->type);

    return (uint32_t)(count + nf_mix(nf_mix(nf_mix(number) + kind) + (count >> 32))) +
           operation->root * UINT32_C(0x9e3779b1);
}

/* Between two machines, a reduce on the other machine's trees would cross the link twice. */
static uint64_t lanes_rooted_elsewhere(const struct nf_operation *operation,
                                       const struct nf_plan *plan)
{
    uint64_t skipped = 0;
    bool keeps_one = false;

    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        if (operation->set->shares[lane] == 0)
            continue;
        if (nf_plan_is_local(plan, nf_plan_root(plan, lane), operation->root))
            keeps_one = true;
        else
            skipped |= UINT64_C(1) << lane;
    }
    return keeps_one ? skipped : 0;
}

/* A tree with its root beside a broadcast's source would send a copy to every other machine over
 * the source's link. On the other trees that link carries one copy, and each root forwards its
 * part. A reduce is the same in reverse.
 *
 * Every tree costs packets on all its edges, so a short vector takes fewer, one at a machine. With
 * half the machines, a link still carries less than in an allreduce. */
static uint64_t lanes_to_skip(const struct nf_operation *operation, const struct nf_plan *plan)
{
    const struct nf_plan_set *set = operation->set;
    uint64_t wanted = nf_max(operation->bytes / FORWARDED_STRIPE, nf_divide_up(set->forwarders, 2));
    bool is_rooted = operation->collective == NF_BROADCAST || operation->collective == NF_REDUCE;
    bool takes_all = wanted >= set->forwarders;
    uint32_t previous = NF_ABSENT; /* The root of the last lane that was taken. */
    uint64_t skipped = 0;

    if (set->joins_two && operation->collective == NF_REDUCE)
        return lanes_rooted_elsewhere(operation, plan);
    if (!is_rooted || set->forwarders == 0)
        return 0;
    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        if (set->shares[lane] == 0)
            continue;
        uint32_t root = nf_plan_root(plan, lane);

        if (nf_plan_is_local(plan, root, operation->root) ||
            (!takes_all && (wanted == 0 || nf_plan_is_local(plan, root, previous)))) {
            skipped |= UINT64_C(1) << lane;
        } else {
            previous = root;
            wanted--;
        }
    }
    return skipped;
}

/* Returns false, and changes nothing, if that would leave it no lane. */
static bool keep_to_first_shard(struct nf_operation *operation, const struct nf_plan *plan)
{
    uint64_t skipped = operation->skipped;

    operation->skipped |= plan->further_lanes;
    uint32_t share = (uint32_t)nf_operation_share_before(operation, plan->lane_count);
    if (share > 0)
        operation->total_share = share;
    else
        operation->skipped = skipped;
    return share > 0;
}

static uint64_t all_but_first_lane(const struct nf_plan_set *set)
{
    uint32_t first = 0;

    while (set->shares[first] == 0)
        first++;
    return ~(UINT64_C(1) << first);
}

static void pick_set(struct nf_operation *operation, const struct nf_plan *plan, uint64_t bytes)
{
    for (const struct nf_plan_set *set = plan->sets; set < plan->sets + plan->set_count; set++) {
        if (set->spare != operation->spare || set->duplex != operation->duplex ||
            set->excluded >> operation->collective & 1)
            continue;
        operation->set = set;
        if (bytes <= set->bytes_max)
            break;
    }
    operation->skipped = operation->duplex && operation->collective == NF_BARRIER
                             ? all_but_first_lane(operation->set)
                             : lanes_to_skip(operation, plan);
    operation->total_share = (uint32_t)nf_operation_share_before(operation, plan->lane_count);
}

/* Decides how the blocks travel, and how nodes fold them. */
static void choose_format(struct nf_operation *operation, const struct nf_plan *plan)
{
    const struct nf_operator *plugin = nf_catalog_get(plan->catalog, operation->op);
    const struct nf_codec *codec = nf_codec_choose(plan->modes, operation->type, operation->op);
    /* Of two located values with one index, such as 0 and -0, the first stays. */
    bool order_matters =
        plugin || nf_type_is_float(operation->type) || nf_type_is_located(operation->type);

    operation->codec = operation->bytes > 0 ? codec : NULL;
    operation->format = operation->codec ? &nf_format_coded : &nf_format_plain;
    operation->ordered = (plugin && !plugin->commutative) ||
                         (order_matters && plan->modes.reproducible != NF_REPRODUCIBLE_OFF);
    operation->spare = plugin && plan->spare_operators >> (plugin - plan->catalog->operators) & 1;
    operation->stride = plan->block / operation->size * operation->size;
    if (operation->codec) {
        operation->size = nf_type_size(nf_type_part(operation->type));
        operation->stride = plan->block / codec->size * operation->size;
        /* Integers give the same sum in any order. */
        operation->ordered &= codec->op != NF_OP_LONG_SUM;
    }
    operation->quantized = (uint8_t)nf_operation_choose_quantized(operation, plan);
    if (operation->quantized) {
        operation->format = &nf_format_quantized;
        operation->ordered = true;
        operation->size = nf_type_size(nf_type_part(operation->type));
        operation->stride =
            nf_quantized_capacity(operation->quantized, plan->block) * operation->size;
    }
}

/* A root with one block more than the others gets one more from every rank, and all those pile up
 * at its switch port. Slightly smaller blocks give every root the same number. */
static void even_out_stripes(struct nf_operation *operation)
{
    uint64_t lanes = operation->total_share;

    if (operation->set->forwarders <= NF_FEW_ROOTS || operation->collective != NF_ALLREDUCE ||
        operation->format != &nf_format_plain)
        return;
    uint64_t stripe = nf_divide_up(operation->bytes, lanes * operation->stride);
    if (stripe >= EVEN_STRIPE_MIN && stripe <= EVEN_STRIPE_MAX)
        operation->stride =
            (uint32_t)nf_divide_up(operation->count, lanes * stripe) * operation->size;
}

/* Where each rank has a tree, stripes of whole segments put each segment on its own rank's tree. A
 * block that spanned two would cross one more link. On one lane, short blocks would only break up
 * the batches, and a codec or a quantizer must see the same blocks as in an allreduce. */
static void count_blocks(struct nf_operation *operation, const struct nf_plan *plan)
{
    uint32_t segments = nf_operation_segments(operation, plan->ranks);
    bool aligns =
        segments > 1 && operation->segment >= operation->stride &&
        operation->format == &nf_format_plain &&
        (operation->duplex || nf_operation_share(operation, NF_LEAD_LANE) < operation->total_share);

    operation->segment_blocks = aligns ? nf_divide_up(operation->segment, operation->stride) : 0;
    uint64_t blocks = aligns ? segments * operation->segment_blocks
                             : nf_divide_up(operation->bytes, operation->stride);
    /* A duplex barrier has an empty block beside the lead block. */
    operation->blocks = nf_max(blocks + operation->spare, 1U + operation->duplex);
}

static bool are_coprime(uint64_t a, uint64_t b)
{
    while (b > 0) {
        uint64_t rest = a % b;

        a = b;
        b = rest;
    }
    return a == 1;
}

static uint64_t chunk_blocks(const struct nf_operation *operation)
{
    return nf_max(operation->blocks / CHUNKS, CHUNK_BLOCKS_MIN);
}

/* Zeros come in long runs, so with contiguous stripes compression would shorten one lane and leave
 * the others. Steps of the golden section spread any stretch of a stripe evenly over the vector. */
static uint64_t choose_chunk_step(const struct nf_operation *operation, const struct nf_plan *plan)
{
    uint64_t chunks = operation->blocks / chunk_blocks(operation);
    uint64_t step = chunks * NF_GOLDEN_32 >> 32;

    if (plan->modes.compress == NF_COMPRESS_OFF || chunks < 2)
        return 0;
    while (!are_coprime(chunks, step))
        step++;
    return step;
}

uint64_t nf_operation_load(const struct nf_operation *operation, uint64_t bytes)
{
    if (!operation->quantized)
        return bytes;
    return nf_divide_up(bytes, (uint64_t)NF_GROUP * operation->size) *
           nf_group_size(nf_quantized_bits(operation->quantized));
}

uint64_t nf_operation_bytes_for(const struct nf_operation *operation, uint64_t load)
{
    if (!operation->quantized)
        return load;
    return nf_divide_up(load, nf_group_size(nf_quantized_bits(operation->quantized))) * NF_GROUP *
           operation->size;
}

static void prepare(struct nf_operation *operation, const struct nf_plan *plan, uint64_t number)
{
    choose_format(operation, plan);
    pick_set(operation, plan, nf_operation_load(operation, operation->bytes));
    if (plan->further_lanes &&
        operation->bytes_before + operation->bytes + operation->bytes_after <= plan->unshared_max)
        keep_to_first_shard(operation, plan);
    operation->signature = nf_operation_signature(operation, number) + plan->revision;
    operation->number = number;
    even_out_stripes(operation);
    count_blocks(operation, plan);
    operation->chunk_step = choose_chunk_step(operation, plan);
    operation->keeps_own = nf_own_segment_can_stay(operation, plan);
    if (nf_operation_takes_subtrees(operation, plan))
        operation->format = &nf_format_subtrees;
    operation->missing = operation->blocks;
    operation->timed = false;
    operation->lead_done = false;
    operation->mismatched = false;
}

void nf_operation_prepare(struct nf_operation *operation, const struct nf_plan *plan,
                          uint64_t number)
{
    operation->duplex = false;
    prepare(operation, plan, number);
}

void nf_operation_prepare_duplex(struct nf_operation *operation, const struct nf_plan *plan)
{
    operation->duplex = true;
    prepare(operation, plan, operation->number);
}

void nf_operation_carry_fragments(struct nf_operation *operation, const struct nf_plan *plan,
                                  uint64_t slots)
{
    pick_set(operation, plan, slots * plan->block);
    /* Fragments are put in order as they arrive, so one thread must take them all. */
    if (plan->further_lanes && !keep_to_first_shard(operation, plan)) {
        operation->set = plan->sets;
        keep_to_first_shard(operation, plan);
    }
    operation->format = &nf_format_sparse;
    operation->ordered = false;
    operation->blocks = operation->missing = slots;
    operation->lead_done = true; /* The surveys have shown that the ranks agree. */
}

uint64_t nf_operation_share_before(const struct nf_operation *operation, uint32_t lane)
{
    uint64_t before = 0;

    for (uint32_t earlier = 0; earlier < lane; earlier++)
        before += nf_operation_share(operation, earlier);
    return before;
}

/* Returns where the stripes that together have `share` end. Block 0 is set aside for the lead
 * lane. */
static uint64_t boundary(const struct nf_operation *operation, uint64_t share)
{
    uint64_t striped = operation->blocks - 1;
    uint64_t total = operation->total_share;

    return 1 + striped / total * share + striped % total * share / total;
}

struct nf_span nf_operation_stripe(const struct nf_operation *operation, uint32_t lane)
{
    uint64_t before = nf_operation_share_before(operation, lane);

    return (struct nf_span){
        .first = lane == NF_LEAD_LANE ? 0 : boundary(operation, before),
        .end = boundary(operation, before + nf_operation_share(operation, lane)),
    };
}

static uint64_t interleave(const struct nf_operation *operation, uint64_t place)
{
    uint64_t size = chunk_blocks(operation);
    uint64_t chunks = operation->blocks / size;
    uint64_t chunk = place / size;

    if (operation->chunk_step == 0 || chunk >= chunks)
        return place;
    return chunk * operation->chunk_step % chunks * size + place % size;
}

/* Deals the blocks out from all segments, a few at a time, so that every link has an even load at
 * any moment. A few blocks are left over where the segments do not start new ones. */
static uint64_t deal(const struct nf_operation *operation, uint64_t place)
{
    uint64_t segments = operation->bytes / operation->segment;
    uint64_t segment = operation->blocks / segments;
    uint64_t done = place / segments / NF_DEALT_TURN * NF_DEALT_TURN; /* Of each segment. */

    if (place >= segments * segment)
        return place;
    uint64_t turn = nf_min(NF_DEALT_TURN, segment - done);
    uint64_t in_round = place - segments * done;
    return in_round / turn * segment + done + in_round % turn;
}

/* The segments in a stripe take turns. In their own order, one rank's link would idle at a time. */
static uint64_t block_number(const struct nf_operation *operation, struct nf_span stripe,
                             uint64_t sent)
{
    if (operation->segment == operation->bytes)
        return interleave(operation, stripe.first + sent);
    if (operation->duplex || operation->keeps_own)
        return deal(operation, stripe.first + sent);
    uint64_t segment = nf_max(operation->blocks / (operation->bytes / operation->segment), 1);
    uint64_t parts = nf_max((nf_span_size(stripe) + segment / 2) / segment, 1);
    uint64_t part_size = nf_span_size(stripe) / parts / TURN_BLOCKS * TURN_BLOCKS;
    uint64_t turn = sent / TURN_BLOCKS;

    if (sent >= parts * part_size)
        return stripe.first + sent;
    return stripe.first + turn % parts * part_size + turn / parts * TURN_BLOCKS +
           sent % TURN_BLOCKS;
}

struct nf_span nf_operation_block(const struct nf_operation *operation, struct nf_span stripe,
                                  uint64_t sent)
{
    uint64_t number = block_number(operation, stripe, sent);

    if (operation->bytes == 0 || (operation->spare && number == 0))
        return (struct nf_span){0};
    number -= operation->spare;
    struct nf_span within = {0, operation->bytes};
    if (operation->segment_blocks > 0) {
        within.first = number / operation->segment_blocks * operation->segment;
        within.end = within.first + operation->segment;
        number %= operation->segment_blocks;
    }
    uint64_t first = within.first + number * operation->stride;
    return (struct nf_span){first, nf_min(first + operation->stride, within.end)};
}

void nf_operation_store(const struct nf_operation *operation, struct nf_span bytes,
                        const void *result)
{
    struct nf_span taken = nf_span_intersect(bytes, operation->takes);
    uint64_t size = nf_span_size(taken);

    if (size == 0)
        return;
    char *place = (char *)operation->output + (taken.first - operation->takes.first);
    const char *source = (const char *)result + (taken.first - bytes.first);
    if (place == source)
        return;
    nf_prefetch_ahead(place, size, operation->takes.end - taken.first);
    memcpy(place, source, size);
}
