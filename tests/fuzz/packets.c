/* Datagrams, to a node and to a rank. After some settings, the input is a row of them: each a byte
 * for its length, a header and a payload. */
#include "fuzz.h"

#include "plan/trees.h"
#include "proto/bundle.h"
#include "proto/node.h"
#include "proto/rank.h"
#include "proto/sparse.h"
#include "reduce/keyed.h"
#include "reduce/quantized.h"

#define BLOCK 64
#define WINDOW 4
#define ELEMENTS 100
#define ROWS 20

/* It reads all that it is given, so that a sanitizer sees a wrong length. */
static void discard(struct nf_sink *sink, const struct nf_send *send)
{
    static volatile uint8_t sum;

    (void)sink;
    for (uint32_t i = 0; i < send->length; i++)
        sum = (uint8_t)(sum + ((const uint8_t *)send->payload)[i]);
}

struct nf_sink nowhere = {discard};

/* Returns its memory, which is no larger than it. */
static void *take_packet(struct input *input, struct nf_packet *packet)
{
    size_t size = NF_HEADER_SIZE + take_byte(input) % (2 * BLOCK);
    struct nf_header *datagram = malloc(size);

    take(input, datagram, size);
    datagram->version = NF_PROTOCOL_VERSION;
    if (nf_packet_parse(packet, datagram, size) == NF_ACCEPTED && nf_packet_is_sound(packet))
        return datagram;
    free(datagram);
    return NULL;
}

static enum nf_verdict deliver(void *node, const struct nf_packet *packet,
                               const struct nf_route *from)
{
    return nf_node_receive(node, packet, from);
}

static void feed_node(struct input input)
{
    uint8_t choice = take_byte(&input);
    struct nf_node_config config = {
        .children = 1U + choice % 4, .window = WINDOW, .block = BLOCK, .root = choice & 4};
    struct nf_counters counters = {0};
    struct nf_node *node = nf_node_create(&config, &nowhere, &counters);
    struct nf_reassembly *reassembly = nf_reassembly_create(BLOCK);

    for (struct nf_packet packet; input.size > 0;) {
        void *memory = take_packet(&input, &packet);

        if (memory)
            nf_unbundle(reassembly, &packet, &(struct nf_route){0}, deliver, node);
        free(memory);
    }
    nf_node_flush(node);
    free(reassembly);
    nf_node_destroy(node);
}

/* ---- Ranks ---- */

static bool make_plan(struct nf_plan *plan, struct input *input)
{
    uint8_t choice = take_byte(input);
    struct nf_error error;

    *plan = (struct nf_plan){.ranks = 2, .participants = 3, .block = BLOCK};
    plan->modes.reproducible = choice % NF_REPRODUCIBLE_COUNT;
    if (plan->modes.reproducible != NF_REPRODUCIBLE_INVARIANT)
        plan->modes.wire = choice / NF_REPRODUCIBLE_COUNT % NF_WIRE_COUNT;
    if (!nf_plan_make_trees(plan, &(struct nf_tree_options){.flows = 1}, &error))
        return false;
    plan->lanes[0].window = plan->lanes[0].credit = 8 * WINDOW;
    return true;
}

/* A signature of 0 stands for the operation's, which is a hash. */
static void run(const struct nf_plan *plan, struct nf_operation *operation, struct input input)
{
    struct nf_rank *rank = nf_rank_create(
        &(struct nf_rank_config){.plan = plan, .sink = &nowhere, .timeout = 30 * NF_SECOND});
    nf_time now = NF_SECOND;

    nf_rank_start(rank, operation);
    for (struct nf_packet packet; input.size > 0; now += NF_MILLISECOND) {
        void *memory = take_packet(&input, &packet);

        nf_rank_step(rank, now);
        if (memory && packet.header.signature == 0)
            packet.header.signature = operation->signature;
        if (memory)
            nf_rank_receive(rank, &packet, &(struct nf_route){0}, now);
        free(memory);
    }
    nf_rank_destroy(rank);
}

static void feed_rank(struct input input)
{
    netfold_type type = take_byte(&input) % NF_TYPE_COUNT;
    netfold_op op = take_byte(&input) % NF_OP_COUNT;
    enum nf_collective collective = take_byte(&input) % (NF_ALLGATHER + 1);
    struct nf_plan plan;

    if (!nf_op_applies(op, type) || !make_plan(&plan, &input))
        return;
    size_t count =
        ELEMENTS +
        (nf_quantized_choose(plan.modes.wire, type, op, UINT64_MAX) ? NF_EXACT_COUNT_MAX : 0);
    void *vectors[] = {calloc(2 * count, nf_type_size(type)),
                       calloc(2 * count, nf_type_size(type))};
    struct nf_operation operation = {vectors[0], vectors[1], count, type, op, collective};

    nf_operation_lay_out(&operation, &plan, 0);
    run(&plan, &operation, input);
    nf_plan_free(&plan);
    free(vectors[0]);
    free(vectors[1]);
}

static void feed_sparse_rank(struct input input)
{
    static const double zeros[2 * ROWS];
    static uint64_t indices[ROWS];
    netfold_type type = take_byte(&input) % (NETFOLD_FLOAT64 + 1);
    uint8_t shape = take_byte(&input);
    netfold_sparse result = {0};
    struct nf_sparse sparse = {{indices, (const char *)zeros, ROWS, 1U + shape % 2, type},
                               (uint64_t)ROWS << shape / 2 % 40,
                               NETFOLD_SUM,
                               &result};
    struct nf_operation operation = {0};
    struct nf_plan plan;

    for (uint64_t i = 0; i < ROWS; i++)
        indices[i] = i * (sparse.length / ROWS);
    if (!make_plan(&plan, &input))
        return;
    if (nf_sparse_begin(&operation, &sparse, &plan, 0))
        run(&plan, &operation, input);
    nf_sparse_release(&sparse);
    netfold_sparse_free(&result);
    nf_plan_free(&plan);
}

/* Not packets, but what they add up to in a reduce by key. */
static void read_pairs(struct input input)
{
    enum nf_packing packing = take_byte(&input) % (NF_WITH_REALS + 1);
    struct nf_packed list = {input.bytes, input.size, packing};

    if (!nf_pairs_measure(&list))
        return;
    netfold_pair *pairs = malloc(nf_max(list.count * sizeof *pairs, 1));
    char *keys = malloc(nf_max(list.keys_size, 1));
    nf_pairs_unpack(&list, pairs, keys);
    nf_pairs_pack(pairs, list.count, packing, NULL);
    free(pairs);
    free(keys);
}

/* Folds a block with itself, and decodes a part of the total. Returns that part. */
static char *fold_and_decode(const struct nf_quantizer *quantizer, struct input block,
                             uint32_t first, uint32_t count)
{
    const void *children[] = {block.bytes, block.bytes, block.bytes};
    struct nf_quantized_inputs inputs = {children, 1 + first % 3, (uint32_t)block.size,
                                         quantizer->packet_type};
    char *total = malloc(nf_max(block.size, 1));
    char *values = malloc((size_t)count * nf_type_size(quantizer->type));

    nf_quantized_fold(quantizer->kernels, total, &inputs, 1 + first % 2);
    if (!nf_quantized_is_valid(inputs.packet_type, total, inputs.size))
        abort();
    nf_quantized_decode(quantizer, values, total, first, count);
    free(total);
    return values;
}

/* A block of the int8 or int4 wire. If it is valid, every kernel set gives the same bits. */
static void read_quantized(struct input input)
{
    const struct nf_kernels *sets[NF_KERNEL_SETS_MAX];
    uint8_t choice = take_byte(&input);
    uint32_t first = take_byte(&input);
    struct nf_quantizer quantizer = {nf_kernels_fastest(), NF_TYPE_INT8_GROUPS + choice % 2U,
                                     NETFOLD_FLOAT16 + choice / 2U % 3};
    uint32_t capacity = nf_quantized_capacity(quantizer.packet_type, (uint32_t)input.size);

    if (!nf_quantized_is_valid(quantizer.packet_type, input.bytes, (uint32_t)input.size) ||
        first >= capacity)
        return;
    uint32_t count = capacity - first;
    char *expected = fold_and_decode(&quantizer, input, first, count);

    for (unsigned set = nf_kernels_available(sets) - 1; set-- > 0;) {
        quantizer.kernels = sets[set];
        char *values = fold_and_decode(&quantizer, input, first, count);

        if (memcmp(values, expected, (size_t)count * nf_type_size(quantizer.type)) != 0)
            abort();
        free(values);
    }
    free(expected);
}

const struct target packet_targets[] = {{"node", feed_node},           {"rank", feed_rank},
                                        {"sparse", feed_sparse_rank},  {"pairs", read_pairs},
                                        {"quantized", read_quantized}, {0}};
