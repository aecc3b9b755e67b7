#include "base/numbers.h"
#include "proto/slot.h"
#include "recorder.h"

#include <netfold/netfold.h>

#define WINDOW 2
#define FIRST UINT32_MAX /* so that every test wraps */
#define PARENT 99

static struct recorder out;
static struct nf_counters counters;
static struct nf_node *node;

static void make_node(uint32_t children, bool root)
{
    struct nf_node_config config = {.epoch = 1,
                                    .participant = 7,
                                    .children = children,
                                    .window = WINDOW,
                                    .block = TEST_BLOCK,
                                    .first_sequence = FIRST,
                                    .root = root,
                                    .child = 5,
                                    .parent.handle = PARENT};

    nf_node_destroy(node);
    out = (struct recorder){.sink.send = record};
    counters = (struct nf_counters){0};
    node = nf_node_create(&config, &out.sink, &counters);
}

static struct nf_header header_of(enum nf_kind kind, uint32_t sequence, uint16_t child)
{
    return (struct nf_header){.sequence = sequence,
                              .epoch = 1,
                              .child = child,
                              .kind = (uint8_t)kind,
                              .type = NETFOLD_INT32};
}

static enum nf_verdict give(struct nf_header header, const void *payload, uint32_t length)
{
    enum nf_verdict verdict = nf_node_receive(node, &(struct nf_packet){header, payload, length},
                                              &(struct nf_route){.handle = header.child});

    nf_node_flush(node);
    return verdict;
}

static enum nf_verdict contribute(uint32_t sequence, uint16_t child, int32_t value)
{
    struct nf_header header = header_of(NF_CONTRIBUTION, sequence, child);

    header.weight = 1;
    return give(header, &value, sizeof value);
}

static enum nf_verdict signal_node(enum nf_kind kind, uint32_t attempt, uint32_t stamp,
                                   uint8_t flags)
{
    struct nf_header header = header_of(kind, FIRST, 0);

    header.attempt = attempt;
    header.stamp = stamp;
    header.flags = flags;
    return give(header, NULL, 0);
}

TEST(counts_each_contribution_once)
{
    make_node(2, true);
    assert_int_equal(contribute(FIRST, 0, 10), NF_ACCEPTED);
    assert_int_equal(contribute(FIRST, 0, 10), NF_DUPLICATE);
    assert_int_equal(out.count, 0);
    contribute(FIRST, 1, 5);
    const struct recorded *results = expect_sent(&out, 2, NF_RESULT);
    for (uint32_t child = 0; child < 2; child++) {
        assert_int_equal(results[child].to, child);
        assert_int_equal(results[child].payload[0], 15);
    }
    assert_int_equal(contribute(FIRST, 1, 5), NF_DUPLICATE);
    assert_int_equal(out.count, 0);
}

TEST(a_child_of_a_clear_job_keeps_its_first_address)
{
    struct nf_route elsewhere = {.remote.port = 1};

    make_node(2, true);
    node->config.pins = true;
    assert_int_equal(contribute(FIRST, 0, 10), NF_ACCEPTED);
    for (int kind = NF_CONTRIBUTION; kind <= NF_PROBE; kind += NF_PROBE - NF_CONTRIBUTION) {
        struct nf_packet packet = {header_of((enum nf_kind)kind, FIRST + 1, 0)};

        assert_int_equal(nf_node_receive(node, &packet, &elsewhere), NF_MALFORMED);
    }
    assert_int_equal(contribute(FIRST, 1, 10), NF_ACCEPTED);
    assert_true(out.count == 2 && node->children[0].route.remote.port == 0);
}

TEST(waits_for_all_64_children)
{
    make_node(NF_CHILDREN_MAX, true);
    for (uint16_t child = 0; child < NF_CHILDREN_MAX; child++) {
        assert_int_equal(out.count, 0);
        contribute(FIRST, child, child);
    }
    assert_int_equal(expect_sent(&out, NF_CHILDREN_MAX, NF_RESULT)->payload[0], 2016);
}

TEST(reuses_a_slot_only_when_it_is_finished)
{
    make_node(2, true);
    contribute(FIRST, 0, 1);
    assert_int_equal(contribute(FIRST + 2 * WINDOW, 0, 100), NF_STALE);
    contribute(FIRST, 1, 1);
    expect_sent(&out, 2, NF_RESULT);
    contribute(FIRST + 2 * WINDOW, 0, 100);
    assert_int_equal(contribute(FIRST, 1, 1), NF_STALE);
    contribute(FIRST + 2 * WINDOW, 1, 200);
    assert_int_equal(expect_sent(&out, 2, NF_RESULT)->payload[0], 300);
}

TEST(a_bare_header_takes_part_without_data)
{
    make_node(3, true);
    give(header_of(NF_CONTRIBUTION, FIRST, 0), NULL, 0);
    contribute(FIRST, 1, 42);
    give(header_of(NF_CONTRIBUTION, FIRST, 2), NULL, 0);
    assert_int_equal(expect_sent(&out, 3, NF_RESULT)->payload[0], 42);
}

TEST(a_bare_result_does_not_pass_for_the_one_that_another_child_wants)
{
    struct nf_header unwanting = header_of(NF_CONTRIBUTION, FIRST, 1);

    unwanting.flags = NF_UNWANTED;
    make_node(2, true);
    contribute(FIRST, 0, 42);
    give(unwanting, NULL, 0);
    const struct recorded *results = expect_sent(&out, 2, NF_RESULT);
    struct recorded first = results[results->to == 0];
    give(
        (struct nf_header){.sequence = FIRST, .stamp = 1, .epoch = 1, .child = 1, .kind = NF_PROBE},
        NULL, 0);
    struct recorded again = *expect_sent(&out, 1, NF_RESULT);
    assert_true(first.length == 0 && again.length == 0);

    make_node(1, false);
    contribute(FIRST, 0, 42);
    assert_int_equal(give(first.header, NULL, 0), NF_STALE);
    assert_int_equal(give(again.header, NULL, 0), NF_STALE);

    make_node(1, false);
    unwanting.child = 0;
    give(unwanting, NULL, 0);
    assert_int_equal(give(first.header, NULL, 0), NF_ACCEPTED);
}

static enum nf_verdict contribute_in_order(uint32_t sequence, uint16_t child, netfold_type type,
                                           netfold_op op, uint32_t bits)
{
    struct nf_header header = header_of(NF_CONTRIBUTION, sequence, child);

    header.weight = 1;
    header.flags = NF_ORDERED;
    header.type = (uint8_t)type;
    header.op = (uint16_t)op;
    return give(header, (uint32_t[]){bits, bits, bits, bits, bits, bits, bits, bits}, TEST_BLOCK);
}

/* Of two NaNs, or of two zeros, the lower child's stays. */
TEST(the_lower_child_is_the_left_operand_even_if_it_comes_last)
{
    static const struct {
        netfold_op op;
        uint32_t bits[2];
    } cases[] = {{NETFOLD_SUM, {0x7fc00001, 0xffc00002}},
                 {NETFOLD_PROD, {0x7fc00001, 0xffc00002}},
                 {NETFOLD_MIN, {0, 0x80000000}},
                 {NETFOLD_MAX, {0x80000000, 0}}};

    for (size_t i = 0; i < 2 * NF_LENGTH(cases); i++) {
        make_node(2, true);
        for (uint16_t child = i % 2, left = 2; left > 0; child ^= 1, left--)
            contribute_in_order(FIRST, child, NETFOLD_FLOAT32, cases[i / 2].op,
                                cases[i / 2].bits[child]);
        assert_int_equal((uint32_t)expect_sent(&out, 2, NF_RESULT)->payload[0],
                         cases[i / 2].bits[0]);
    }
}

/* The pool has two workspaces, and a block of 16-bit floats takes both. */
TEST(an_ordered_block_waits_until_the_pool_has_room)
{
    const uint32_t ones = 0x3c003c00;

    make_node(2, true);
    assert_int_equal(contribute_in_order(FIRST, 1, NETFOLD_FLOAT16, NETFOLD_SUM, ones),
                     NF_ACCEPTED);
    assert_int_equal(contribute_in_order(FIRST + 1, 0, NETFOLD_FLOAT32, NETFOLD_SUM, 0), NF_STALE);
    contribute_in_order(FIRST, 0, NETFOLD_FLOAT16, NETFOLD_SUM, ones);
    const int32_t *twos = expect_sent(&out, 2, NF_RESULT)->payload;
    assert_true(twos[0] == 0x40004000 && twos[TEST_BLOCK / 4 - 1] == 0x40004000);
    assert_int_equal(contribute_in_order(FIRST + 1, 0, NETFOLD_FLOAT32, NETFOLD_SUM, 0),
                     NF_ACCEPTED);
}

/* A block of int4 with one group, whose codes are all 7. */
static enum nf_verdict contribute_quantized(uint16_t child, uint16_t scale, uint16_t op,
                                            uint8_t flags, uint32_t length)
{
    struct nf_header header = header_of(NF_CONTRIBUTION, FIRST, child);
    uint16_t block[TEST_BLOCK / 2] = {[6] = scale};

    memset(block + 7, 0x77, 16);
    header.type = NF_TYPE_INT4_GROUPS;
    header.op = op;
    header.flags = flags;
    header.weight = 1;
    return give(header, block, length);
}

TEST(folds_quantized_blocks_and_drops_malformed_ones)
{
    enum {
        ONE = 0x3f80,
        FOUR = 0x4080,
        INFINITE = 0x7f80,
        SIZE = 30
    };

    make_node(4, true);
    assert_int_equal(contribute_quantized(0, INFINITE, NETFOLD_AVG, NF_ORDERED, SIZE),
                     NF_MALFORMED);
    assert_int_equal(contribute_quantized(0, ONE, NETFOLD_AVG, NF_ORDERED, SIZE - 1), NF_MALFORMED);
    assert_int_equal(contribute_quantized(0, ONE, NETFOLD_AVG, NF_ORDERED, 12), NF_MALFORMED);
    assert_int_equal(contribute_quantized(0, ONE, NETFOLD_MAX, NF_ORDERED, SIZE), NF_MALFORMED);
    assert_int_equal(contribute_quantized(0, ONE, NETFOLD_AVG, 0, SIZE), NF_MALFORMED);
    contribute_quantized(3, ONE, NETFOLD_AVG, NF_ORDERED, SIZE);
    contribute_quantized(1, ONE, NETFOLD_AVG, NF_ORDERED, 0);
    contribute_quantized(0, FOUR, NETFOLD_AVG, NF_ORDERED, SIZE);
    contribute_quantized(2, ONE, NETFOLD_AVG, NF_ORDERED, SIZE);
    const struct recorded *result = expect_sent(&out, 4, NF_RESULT);
    assert_int_equal(result->length, SIZE);
    assert_int_equal(result->payload[3], 0x77774000); /* The scale is (4 + 1 + 1) / 3. */
}

TEST(answers_probes_by_what_is_missing)
{
    make_node(2, true);
    signal_node(NF_PROBE, 1, 0, 0);
    assert_int_equal(expect_sent(&out, 1, NF_REQUEST)->header.attempt, 1);
    contribute(FIRST, 0, 1);
    signal_node(NF_PROBE, 2, 0, 0);
    assert_int_equal(expect_sent(&out, 1, NF_PENDING)->header.flags, 0);
    contribute(FIRST, 1, 2);
    expect_sent(&out, 2, NF_RESULT);

    /* This probe may have crossed the result, so it draws no copy. The next one cannot have. */
    signal_node(NF_PROBE, 3, 0, 0);
    struct nf_header pending = expect_sent(&out, 1, NF_PENDING)->header;
    assert_int_equal(pending.flags, NF_DONE);
    assert_int_equal(counters.resent_bytes, 0);
    signal_node(NF_PROBE, 4, pending.stamp, 0);
    const struct recorded *result = expect_sent(&out, 1, NF_RESULT);
    assert_int_equal(result->header.flags, NF_RESENT);
    assert_int_equal(result->payload[0], 3);
}

TEST(passes_up_one_probe_of_each_attempt)
{
    make_node(2, false);
    contribute(FIRST, 0, 1);
    contribute(FIRST, 1, 2);
    const struct recorded *partial = expect_sent(&out, 1, NF_CONTRIBUTION);
    assert_true(partial->to == PARENT && partial->header.child == 5 && partial->header.weight == 2);

    signal_node(NF_PROBE, 1, 0, 0);
    assert_true(out.count == 2 && out.packets[1].to == PARENT);
    out.count = 0;
    signal_node(NF_PROBE, 1, 0, 0);
    expect_sent(&out, 1, NF_PENDING);

    signal_node(NF_REQUEST, 1, 0, 0);
    assert_int_equal(expect_sent(&out, 1, NF_CONTRIBUTION)->payload[0], 3);
    assert_int_equal(signal_node(NF_REQUEST, 1, 0, 0), NF_DUPLICATE);
}

TEST(tells_its_children_when_the_parent_is_silent)
{
    make_node(1, false);
    contribute(FIRST, 0, 1);
    for (uint32_t attempt = 1; attempt <= 5; attempt++) {
        out.count = 0;
        signal_node(NF_PROBE, attempt, 0, 0);
    }
    assert_int_equal(out.packets[0].header.flags, NF_STALLED);
    signal_node(NF_PENDING, 5, 0, 0);
    out.count = 0;
    signal_node(NF_PROBE, 6, 0, 0);
    assert_int_equal(out.packets[0].header.flags, 0);
}

TEST(stores_a_mismatch_as_the_result)
{
    struct nf_header other = header_of(NF_CONTRIBUTION, FIRST, 2);
    struct nf_mismatch record;

    make_node(3, true);
    contribute(FIRST, 1, 1);
    other.op = NETFOLD_MAX;
    give(other, NULL, 0);
    contribute(FIRST, 0, 1);
    assert_int_equal(expect_sent(&out, 3, NF_RESULT)->header.flags, NF_MISMATCH);
    signal_node(NF_PROBE, 1, 1, 0);
    memcpy(&record, expect_sent(&out, 1, NF_RESULT)->payload, sizeof record);
    assert_true(record.participant == 7 && record.claims[0].child == 1 &&
                record.claims[1].child == 2);
    assert_int_equal(record.claims[1].op, NETFOLD_MAX);
}

TEST(echoes_an_ecn_mark_to_every_child)
{
    struct nf_header marked = header_of(NF_CONTRIBUTION, FIRST, 0);

    make_node(2, true);
    marked.flags = NF_CONGESTED;
    give(marked, NULL, 0);
    contribute(FIRST, 1, 1);
    assert_int_equal(expect_sent(&out, 2, NF_RESULT)[1].header.flags, NF_CONGESTED);
}

TEST(drops_what_it_cannot_fold)
{
    const struct nf_header good = {.sequence = FIRST,
                                   .weight = 1,
                                   .epoch = 1,
                                   .kind = NF_CONTRIBUTION,
                                   .type = NETFOLD_FLOAT32};
    struct nf_header bad[] = {good, good, good, good, good, good};
    char payload[2 * TEST_BLOCK] = {0};

    make_node(1, true);
    bad[0].child = 1;
    bad[1].type = 200;
    bad[2].op = NETFOLD_BXOR;
    bad[3].weight = 0;
    bad[4].kind = NF_RESULT;
    bad[5].kind = 0;
    for (size_t i = 0; i < NF_LENGTH(bad); i++)
        assert_int_equal(give(bad[i], payload, 4), NF_MALFORMED);
    assert_int_equal(give(good, payload, 3), NF_MALFORMED);
    assert_int_equal(give(good, payload, sizeof payload), NF_MALFORMED);
    bad[0] = good;
    bad[0].epoch = 0;
    assert_int_equal(give(bad[0], payload, 4), NF_STALE);
    assert_true(out.count == 0 && counters.folded_bytes == 0);
}

/* Headers are random within the ranges that get past the first checks. Sanitizers do the rest. */
TEST(survives_random_packets)
{
    uint64_t random = 1;
    unsigned accepted = 0;

    for (int i = 0; i < 250000; i++) {
        uint64_t words[(NF_HEADER_SIZE + TEST_BLOCK) / 8 + 1];
        struct nf_packet packet;

        if (i % 200 == 0)
            make_node(2, i % 400 == 0);
        for (size_t word = 0; word < NF_LENGTH(words); word++)
            words[word] = nf_random(&random);
        struct nf_header header = header_of((enum nf_kind)(1 + nf_random(&random) % 5),
                                            FIRST + (uint32_t)(nf_random(&random) % 9),
                                            (uint16_t)(nf_random(&random) % 3));
        header.stamp = (uint32_t)words[2];
        header.op = (uint16_t)(words[4] % 5);
        header.type = (uint8_t)(words[5] % 13);
        header.flags = (uint8_t)words[6];
        header.version = NF_PROTOCOL_VERSION;
        memcpy(words, &header, sizeof header);
        if (nf_packet_parse(&packet, words, 24 + 8 * (nf_random(&random) % 7)) == NF_ACCEPTED &&
            nf_packet_is_sound(&packet))
            accepted += give(packet.header, packet.payload, packet.length) == NF_ACCEPTED;
        out.count = 0;
    }
    assert_true(accepted > 10000);
}

TEST(the_header_layout_is_fixed)
{
    static const uint8_t bytes[NF_HEADER_SIZE] = {1, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 3, 0,  0, 0,
                                                  4, 0, 5, 0, 6, 0, 7, 0, 8, 0, 9, 0, 2, 10, 2, 11};
    struct nf_packet packet;
    const struct nf_header *h = &packet.header;

    assert_int_equal(nf_packet_parse(&packet, bytes, sizeof bytes), NF_ACCEPTED);
    assert_true(h->token == 1 && h->sequence == 2 && h->signature == 3 && h->weight == 4);
    assert_true(h->batch == 5 && h->epoch == 6 && h->lane == 7 && h->child == 8 && h->op == 9);
    assert_true(h->kind == 10 && h->flags == 2 && h->type == 11);
    assert_int_equal(nf_packet_parse(&packet, bytes, sizeof bytes - 1), NF_SHORT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(counts_each_contribution_once),
        cmocka_unit_test(a_child_of_a_clear_job_keeps_its_first_address),
        cmocka_unit_test(waits_for_all_64_children),
        cmocka_unit_test(reuses_a_slot_only_when_it_is_finished),
        cmocka_unit_test(a_bare_header_takes_part_without_data),
        cmocka_unit_test(a_bare_result_does_not_pass_for_the_one_that_another_child_wants),
        cmocka_unit_test(the_lower_child_is_the_left_operand_even_if_it_comes_last),
        cmocka_unit_test(an_ordered_block_waits_until_the_pool_has_room),
        cmocka_unit_test(folds_quantized_blocks_and_drops_malformed_ones),
        cmocka_unit_test(answers_probes_by_what_is_missing),
        cmocka_unit_test(passes_up_one_probe_of_each_attempt),
        cmocka_unit_test(tells_its_children_when_the_parent_is_silent),
        cmocka_unit_test(stores_a_mismatch_as_the_result),
        cmocka_unit_test(echoes_an_ecn_mark_to_every_child),
        cmocka_unit_test(drops_what_it_cannot_fold),
        cmocka_unit_test(survives_random_packets),
        cmocka_unit_test(the_header_layout_is_fixed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
