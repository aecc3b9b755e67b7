/* Bundles: what a bundler sends, and what a receiver makes of it. */
#include "proto/bundle.h"
#include "reduce/types.h"
#include "test.h"

#define BLOCK 1440
#define PACKETS_MAX 1024
#define FIRST (UINT32_MAX - 5) /* so that the sequences wrap */

struct stored {
    struct nf_header header;
    uint32_t length;
    char payload[BLOCK];
};

/* What was given to the bundler, what it sent, and what was delivered. */
static struct list {
    struct stored packets[PACKETS_MAX];
    uint32_t count;
} given, sent, delivered;

static const struct nf_route route = {.transport = NF_TRANSPORT_UDP};
static struct nf_bundler bundler;
static struct nf_reassembly *reassembly;

static void store(struct list *list, const struct nf_header *header, const void *payload,
                  uint32_t length)
{
    assert_true(list->count < PACKETS_MAX && length <= BLOCK);
    struct stored *packet = &list->packets[list->count++];

    *packet = (struct stored){*header, length};
    if (length > 0)
        memcpy(packet->payload, payload, length);
}

static void record(struct nf_sink *sink, const struct nf_send *send)
{
    (void)sink;
    assert_true(send->length <= bundler.room);
    store(&sent, send->header, send->payload, send->length);
}

static enum nf_verdict deliver(void *context, const struct nf_packet *packet,
                               const struct nf_route *from)
{
    (void)context;
    (void)from;
    store(&delivered, &packet->header, packet->payload, packet->length);
    return NF_ACCEPTED;
}

static int tear_down(void **state)
{
    (void)state;
    free(reassembly);
    return 0;
}

static void set_up(uint32_t room)
{
    static struct nf_sink sink = {record};
    static char buffer[BLOCK];

    free(reassembly);
    reassembly = nf_reassembly_create(BLOCK);
    bundler = (struct nf_bundler){&sink, buffer, room};
    given.count = sent.count = delivered.count = 0;
}

static struct nf_header header_of(enum nf_kind kind, uint32_t index)
{
    return nf_header_after(
        (struct nf_header){.sequence = FIRST, .kind = (uint8_t)kind, .type = NETFOLD_FLOAT32},
        index);
}

/* Gives a payload of which the first `noise` bytes are random, and the others zero. Returns the
 * bytes that were saved. */
static uint32_t give(struct nf_header header, uint32_t length, uint32_t noise, bool compress)
{
    uint64_t random = header.sequence;
    char payload[BLOCK] = {0};

    for (uint32_t i = 0; i < nf_min(noise, length); i++)
        payload[i] = (char)nf_random(&random);
    store(&given, &header, payload, length);
    return nf_bundler_send(
        &bundler, &(struct nf_send){&route, &header, payload, length, NF_BATCH_PACKETS_MAX},
        compress);
}

static enum nf_verdict receive(uint32_t index)
{
    const struct stored *datagram = &sent.packets[index];

    return nf_unbundle(reassembly,
                       &(struct nf_packet){datagram->header, datagram->payload, datagram->length},
                       &route, deliver, NULL);
}

static void expect_round_trip(void)
{
    nf_bundler_flush(&bundler);
    for (uint32_t i = 0; i < sent.count; i++)
        assert_int_equal(receive(i), NF_ACCEPTED);
    assert_int_equal(delivered.count, given.count);
    assert_memory_equal(delivered.packets, given.packets, given.count * sizeof *given.packets);
}

TEST(compressed_blocks_leave_in_fewer_full_datagrams)
{
    uint32_t bytes = 0;

    set_up(BLOCK);
    for (uint32_t i = 0; i < 60; i++)
        bytes += BLOCK - give(header_of(NF_RESULT, i), BLOCK, BLOCK / 2, true);
    expect_round_trip();
    assert_in_range(sent.count, bytes / BLOCK, 36);
    for (uint32_t i = 0; i + 1 < sent.count; i++)
        assert_int_equal(sent.packets[i].length, BLOCK);
}

TEST(data_that_does_not_shrink_costs_nothing)
{
    set_up(BLOCK);
    for (uint32_t i = 0; i < 10; i++)
        assert_int_equal(give(header_of(NF_CONTRIBUTION, i), i < 9 ? BLOCK : 200, BLOCK, true), 0);
    expect_round_trip();
    assert_int_equal(sent.count, given.count);
    assert_memory_equal(sent.packets, given.packets, given.count * sizeof *given.packets);
}

TEST(bare_headers_share_a_datagram_until_a_gap_or_another_flag)
{
    static const uint32_t members[] = {NF_MEMBERS_MAX, 80 - NF_MEMBERS_MAX, 10, 10};

    set_up(BLOCK);
    for (uint32_t i = 0; i < 100; i++) {
        struct nf_header header = header_of(NF_RESULT, i + (i >= 80));

        header.flags = i >= 90 ? NF_REPAIRED : 0;
        give(header, 0, 0, false);
    }
    expect_round_trip();
    assert_int_equal(sent.count, NF_LENGTH(members));
    for (uint32_t i = 0; i < sent.count; i++)
        assert_int_equal(sent.packets[i].length, 2 + 2 * members[i]);
}

TEST(nothing_is_bundled_or_compressed_within_a_host)
{
    static const char zeros[BLOCK];
    struct nf_header header = header_of(NF_RESULT, 0);
    struct nf_send send = {&(struct nf_route){.transport = NF_TRANSPORT_SHM}, &header, zeros, 500};

    set_up(BLOCK);
    assert_int_equal(nf_bundler_send(&bundler, &send, true), 0);
    assert_true(sent.count == 1 && sent.packets[0].length == 500);
}

static void give_random_packets(uint64_t *random)
{
    static const enum nf_kind kinds[] = {NF_CONTRIBUTION, NF_RESULT, NF_PROBE};
    enum nf_kind kind = NF_RESULT;

    set_up(NF_BLOCK_MIN + (uint32_t)nf_draw_below(random, BLOCK - NF_BLOCK_MIN + 1));
    for (uint32_t i = 0; i < 20; i++) {
        uint32_t length =
            (uint32_t)nf_draw_below(random, BLOCK + 1) >> nf_draw_below(random, 4) * 4;

        if (nf_draw_below(random, 8) == 0)
            kind = kinds[nf_draw_below(random, NF_LENGTH(kinds))];
        give(header_of(kind, i), kind == NF_PROBE ? 0 : length,
             (uint32_t)nf_draw_below(random, BLOCK), nf_draw_below(random, 2));
    }
}

TEST(any_packets_arrive_whole_and_in_order_at_any_datagram_size)
{
    for (uint64_t seed = 0; seed < 2000; seed++) {
        give_random_packets(&(uint64_t){seed});
        expect_round_trip();
    }
}

TEST(loss_duplication_and_reordering_never_deliver_a_wrong_packet)
{
    uint32_t total = 0;

    for (uint64_t seed = 0; seed < 2000; seed++) {
        uint64_t random = seed;

        give_random_packets(&random);
        nf_bundler_flush(&bundler);
        for (uint32_t i = 0; i < sent.count; i++)
            assert_int_equal(receive((uint32_t)nf_draw_below(&random, sent.count)), NF_ACCEPTED);
        for (const struct stored *each = delivered.packets;
             each < delivered.packets + delivered.count; each++)
            assert_memory_equal(each, &given.packets[each->header.sequence - FIRST], sizeof *each);
        total += delivered.count;
    }
    assert_true(total > 20000);
}

/* Sends a packet in two datagrams of its own. */
static void give_cut(struct nf_header header)
{
    give(header, 100, 100, false);
    nf_bundler_flush(&bundler);
}

TEST(pieces_are_joined_in_either_order_and_keep_a_congestion_mark)
{
    struct nf_header other = header_of(NF_CONTRIBUTION, 0);

    set_up(64);
    give_cut(other);
    other.child = 1;
    give_cut(other);
    sent.packets[1].header.flags |= NF_CONGESTED;
    receive(1);
    receive(2);
    assert_int_equal(delivered.count, 0);
    receive(0);
    given.packets[0].header.flags |= NF_CONGESTED;
    assert_int_equal(delivered.count, 1);
    assert_memory_equal(delivered.packets, given.packets, sizeof *given.packets);
}

TEST(the_oldest_incomplete_packet_makes_room)
{
    set_up(64);
    for (uint32_t i = 0; i <= NF_REASSEMBLY_PACKETS; i++) {
        give_cut(header_of(NF_RESULT, i));
        receive(2 * i);
    }
    receive(3);
    assert_int_equal(delivered.count, 1);
    receive(1);
    assert_int_equal(delivered.count, 1);
}

TEST(a_malformed_bundle_is_dropped)
{
    static const struct {
        uint32_t length;
        uint16_t fields[3];
    } cases[] = {
        {1},                                            /* No offset. */
        {6, {0, BLOCK + 1}},                            /* Larger than a block. */
        {6, {90, 90}},                                  /* Starts beyond its end. */
        {4, {0, NF_MEMBER_COMPRESSED}},                 /* Compressed to nothing. */
        {6, {0, NF_MEMBER_COMPRESSED | 2, UINT16_MAX}}, /* Does not decode. */
    };

    set_up(BLOCK);
    for (size_t i = 0; i < NF_LENGTH(cases); i++) {
        store(&sent, &(struct nf_header){.kind = NF_RESULTS}, cases[i].fields, cases[i].length);
        assert_int_equal(receive(sent.count - 1), NF_MALFORMED);
    }
    assert_int_equal(delivered.count, 0);
    sent.packets[0] = (struct stored){{.kind = NF_RESULTS}, 2 + 2 * (NF_MEMBERS_MAX + 1)};
    assert_int_equal(receive(0), NF_MALFORMED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(compressed_blocks_leave_in_fewer_full_datagrams),
        cmocka_unit_test(data_that_does_not_shrink_costs_nothing),
        cmocka_unit_test(bare_headers_share_a_datagram_until_a_gap_or_another_flag),
        cmocka_unit_test(nothing_is_bundled_or_compressed_within_a_host),
        cmocka_unit_test(any_packets_arrive_whole_and_in_order_at_any_datagram_size),
        cmocka_unit_test(loss_duplication_and_reordering_never_deliver_a_wrong_packet),
        cmocka_unit_test(pieces_are_joined_in_either_order_and_keep_a_congestion_mark),
        cmocka_unit_test(the_oldest_incomplete_packet_makes_room),
        cmocka_unit_test(a_malformed_bundle_is_dropped),
    };

    return cmocka_run_group_tests(tests, NULL, tear_down);
}
