/* A node's sparse blocks, packet by packet. A fragment holds 8 pairs, or 11 places of an array. */
#define TEST_BLOCK 64

#include "proto/fragment.h"
#include "proto/lane.h"
#include "proto/node.h"
#include "proto/sparse.h"
#include "recorder.h"

#define WINDOW 16
#define SLOTS 4
#define FIRST (UINT32_MAX - 1) /* so that the block wraps, and overhangs the workspace */
#define THIN 60000             /* spans */
#define DENSE 40

static struct recorder out;
static struct nf_counters counters;
static struct nf_node *node;

static void make_node(uint32_t children, bool root)
{
    struct nf_node_config config = {.children = children,
                                    .window = WINDOW,
                                    .block = TEST_BLOCK,
                                    .first_sequence = FIRST,
                                    .parent.transport = NF_TRANSPORT_SHM,
                                    .root = root};

    nf_node_destroy(node);
    out = (struct recorder){.sink.send = record};
    counters = (struct nf_counters){0};
    node = nf_node_create(&config, &out.sink, &counters);
}

static struct nf_header header_of(enum nf_kind kind, uint32_t index, uint16_t child)
{
    return (struct nf_header){.sequence = FIRST + index,
                              .child = child,
                              .op = NF_OP_PAIRS,
                              .kind = (uint8_t)kind,
                              .type = NETFOLD_INT32};
}

/* Shared memory carries no bundles, so the recorder sees every packet by itself. */
static enum nf_verdict give(struct nf_header header, const void *payload, size_t length)
{
    return nf_node_receive(
        node, &(struct nf_packet){header, payload, (uint32_t)length},
        &(struct nf_route){.transport = NF_TRANSPORT_SHM, .handle = header.child});
}

/* A fragment of `pairs` keys, `step` apart, each with the value 1. */
static enum nf_verdict contribute(uint16_t child, struct nf_fragment fragment, uint32_t first,
                                  uint32_t step, uint32_t pairs)
{
    struct __attribute__((packed)) {
        struct nf_fragment fragment;
        struct __attribute__((packed)) {
            uint16_t key;
            int32_t value;
        } pairs[8];
    } payload = {fragment};

    for (uint32_t i = 0; i < pairs; i++) {
        payload.pairs[i].key = (uint16_t)(first + i * step);
        payload.pairs[i].value = 1;
    }
    return give(header_of(NF_CONTRIBUTION, fragment.index, child), &payload,
                sizeof fragment + 6 * (size_t)pairs);
}

static struct nf_fragment part(uint64_t span, uint8_t index)
{
    return (struct nf_fragment){span, SLOTS, index};
}

static enum nf_verdict leave_empty(uint16_t child, uint32_t index)
{
    return give(header_of(NF_CONTRIBUTION, index, child), NULL, 0);
}

/* A child's whole block, which fits one fragment. */
static void contribute_block(uint16_t child, uint64_t span, uint32_t first, uint32_t step,
                             uint32_t pairs)
{
    assert_int_equal(contribute(child, part(span, 0), first, step, pairs), NF_ACCEPTED);
    for (uint32_t i = 1; i < SLOTS; i++)
        assert_int_equal(leave_empty(child, i), NF_ACCEPTED);
}

static struct nf_body body_of(const struct recorded *packet)
{
    struct nf_body body;

    assert_true(nf_body_parse(
        &body, &(struct nf_packet){packet->header, packet->payload, packet->length}, TEST_BLOCK));
    return body;
}

static void expect_pair(const struct recorded *packet, size_t place, uint64_t key, int32_t value)
{
    struct nf_body body = body_of(packet);

    assert_true(body.fragment.form == NF_PAIRS && place < body.entries);
    assert_int_equal(nf_pair_key(&body.geometry, body.bytes + 6 * place), key);
    assert_memory_equal(body.bytes + 6 * place + 2, &value, sizeof value);
}

TEST(the_empty_slots_of_a_block_are_bare_headers)
{
    make_node(2, true);
    assert_int_equal(leave_empty(0, 2), NF_STALE);
    contribute(0, part(THIN, 1), 50000, 1, 1);
    contribute_block(1, THIN, 0, 0, 0); /* a child with nothing */
    assert_int_equal(contribute(0, part(THIN, 1), 50000, 1, 1), NF_DUPLICATE);
    assert_int_equal(leave_empty(0, 2), NF_ACCEPTED);
    assert_int_equal(leave_empty(0, 2), NF_DUPLICATE);
    leave_empty(0, 3);
    give(header_of(NF_PROBE, 0, 0), NULL, 0);
    expect_sent(&out, 1, NF_REQUEST);
    give(header_of(NF_PROBE, 2, 0), NULL, 0);
    expect_sent(&out, 1, NF_PENDING);

    contribute(0, part(THIN, 0), 0, 5000, 8);
    const struct recorded *results = expect_sent(&out, 2 * SLOTS, NF_RESULT);
    expect_pair(&results[0], 7, 35000, 1);
    expect_pair(&results[2], 0, 50000, 1);
    assert_true(results[4].length == 0 && results[7].length == 0);
    assert_int_equal(counters.spilled_pairs, 0);
}

TEST(keys_that_share_a_cell_are_spilled_and_still_summed_in_order)
{
    make_node(3, true);
    contribute_block(0, THIN, 104, 2, 3);
    contribute_block(1, THIN, 100, 2, 4);
    contribute_block(2, THIN, 100, 3, 3);
    const struct recorded *result = expect_sent(&out, 3 * SLOTS, NF_RESULT);
    const int32_t expected[][2] = {{100, 2}, {102, 1}, {103, 1}, {104, 2}, {106, 3}, {108, 1}};
    for (size_t i = 0; i < NF_LENGTH(expected); i++)
        expect_pair(result, i, (uint64_t)expected[i][0], expected[i][1]);
    assert_int_equal(counters.spilled_pairs, 8);
}

TEST(a_block_turns_dense_only_when_that_is_cheaper)
{
    static const struct {
        uint16_t children;
        enum nf_form form;
    } cases[] = {{3, NF_PAIRS}, {4, NF_ARRAY}, {5, NF_FULL}};

    for (size_t i = 0; i < NF_LENGTH(cases); i++) {
        make_node(cases[i].children, false);
        for (uint16_t child = 0; child < cases[i].children; child++)
            contribute_block(child, DENSE, child, 5, 8);
        const struct recorded *partial = expect_sent(&out, SLOTS, NF_CONTRIBUTION);
        assert_int_equal(partial[SLOTS - 1].length > 0, i > 0);
        assert_int_equal(body_of(partial).fragment.form, cases[i].form);
        assert_int_equal(counters.dense_blocks, i > 0);
    }
}

TEST(the_result_of_an_empty_slot_is_passed_on_and_retransmitted)
{
    struct nf_header probe = header_of(NF_PROBE, 3, 0);

    make_node(1, false);
    contribute_block(0, THIN, 9, 1, 1);
    expect_sent(&out, SLOTS, NF_CONTRIBUTION);
    give(header_of(NF_RESULT, 3, 0), NULL, 0);
    probe.stamp = expect_sent(&out, 1, NF_RESULT)->header.stamp;
    give(probe, NULL, 0);
    const struct recorded *again = expect_sent(&out, 1, NF_RESULT);
    assert_true(again->header.sequence == FIRST + 3 && again->length == 0);
}

TEST(drops_fragments_that_would_not_fit)
{
    make_node(5, true);
    assert_int_equal(contribute(0, part(THIN, 0), THIN, 1, 1), NF_MALFORMED);
    assert_int_equal(contribute(0, part(THIN, 0), 5, 0, 2), NF_MALFORMED);
    assert_int_equal(contribute(0, part(THIN, SLOTS), 5, 1, 2), NF_MALFORMED);
    assert_int_equal(contribute(0, (struct nf_fragment){THIN, 5}, 5, 1, 2), NF_MALFORMED);
    for (uint16_t child = 0; child < SLOTS; child++)
        assert_int_equal(contribute(child, part(THIN, 0), 8U * child, 1, 8), NF_ACCEPTED);
    assert_int_equal(contribute(4, part(THIN, 0), 99, 1, 1), NF_MALFORMED);
    assert_int_equal(contribute(4, part(DENSE, 0), 0, 0, 0), NF_MALFORMED);
    assert_int_equal(out.count, 0);
}

static size_t draw_payload(uint64_t *random, char *payload, struct nf_fragment *fragment)
{
    static const uint64_t spans[] = {1, 11, DENSE, THIN, UINT64_MAX};
    uint64_t block = nf_random(random) % 12; /* so that senders often agree on one */

    *fragment = (struct nf_fragment){spans[block % 5], (uint8_t)(1 + block % 4)};
    fragment->index = (uint8_t)(nf_random(random) % fragment->slots);
    fragment->form = (uint8_t)(nf_random(random) % 8 < 6 ? NF_PAIRS : nf_random(random) % 4);
    memcpy(payload, fragment, sizeof *fragment);

    struct nf_geometry geometry = nf_geometry_of(TEST_BLOCK, 4, fragment->span);
    size_t pairs = nf_random(random) % (geometry.pairs + 1);
    uint64_t step = nf_max(fragment->span / 8, 1);
    for (size_t i = 0; i < pairs; i++)
        nf_pair_write(&geometry, payload + sizeof *fragment + i * geometry.pair_size,
                      i * step + nf_random(random) % step, payload);
    return sizeof *fragment +
           (fragment->form == NF_PAIRS ? pairs * geometry.pair_size : 44 + block % 3);
}

/* Senders that keep no window, and mix sparse blocks with dense ones. Sanitizers do the rest. */
TEST(survives_random_fragments)
{
    uint64_t random = 1;
    unsigned sent = 0;

    for (int i = 0; i < 300000; i++) {
        char payload[TEST_BLOCK] = {0};
        struct nf_fragment fragment;
        size_t length = draw_payload(&random, payload, &fragment);
        uint64_t bits = nf_random(&random);
        uint32_t first = (uint32_t)(bits % 3 * WINDOW + (bits >> 8) % 3);
        struct nf_header header = header_of(bits >> 16 & 7 ? NF_CONTRIBUTION : NF_RESULT,
                                            first + fragment.index, bits >> 20 & 1);

        if (i % 300 == 0)
            make_node(1 + (bits >> 21 & 1), i % 600 == 0);
        header.op = bits >> 24 & 15 ? header.op : NETFOLD_SUM;
        header.flags = bits >> 28 & 7 ? 0 : NF_ORDERED;
        header.weight = 1;
        give(header, payload, bits >> 32 & 3 ? length : 0);
        sent += out.count;
        out.count = 0;
    }
    assert_true(sent > 1000);
}

TEST(a_rank_does_not_take_anothers_bare_result_for_an_empty_slot)
{
    uint32_t arrived = 0;
    struct nf_piece piece = {0};
    struct nf_sparse sparse = {.pieces.list = &piece, .arrived = &arrived};
    struct nf_operation operation = {.sparse = &sparse};
    struct nf_block block = {.operation = &operation};
    struct nf_packet result = {{.kind = NF_RESULT, .flags = NF_UNWANTED}};

    assert_false(nf_format_sparse.unpack(NULL, &block, &result));
    assert_int_equal(arrived, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_empty_slots_of_a_block_are_bare_headers),
        cmocka_unit_test(keys_that_share_a_cell_are_spilled_and_still_summed_in_order),
        cmocka_unit_test(a_block_turns_dense_only_when_that_is_cheaper),
        cmocka_unit_test(the_result_of_an_empty_slot_is_passed_on_and_retransmitted),
        cmocka_unit_test(drops_fragments_that_would_not_fit),
        cmocka_unit_test(survives_random_fragments),
        cmocka_unit_test(a_rank_does_not_take_anothers_bare_result_for_an_empty_slot),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
