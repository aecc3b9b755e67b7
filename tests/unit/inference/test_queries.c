/* A client and a node, datagram by datagram: what a query costs, and what copies can do. */
#include "inference/query/client.h"
#include "inference/server/dispatcher.h"
#include "test.h"

#define CAPTURE_MAX 128
#define START (10 * NF_COOKIE_PERIOD)

/* A sink that keeps what it is given. */
struct capture {
    struct nf_sink sink;
    unsigned count;
    unsigned taken;
    struct nf_packet packets[CAPTURE_MAX];
    uint8_t payloads[CAPTURE_MAX][NF_QUERY_PAYLOAD_MAX + NF_TRAILER_MAX];
};

/* The node has no model, and relays. The test is its upstream, and so chooses the answers. */
static struct world {
    struct nf_query_cipher client_cipher, node_cipher, upstream_cipher;
    struct capture requests, replies, forwarded;
    struct nf_query_client client;
    struct nf_model_registry registry;
    struct nf_dispatcher node;
    nf_time now;
} world;

static const struct nf_key key = {"test", {1, 2, 3}};
static const struct nf_address home = {.port = 1};
static const struct nf_address elsewhere = {.port = 2};
static struct nf_error error;

static void keep(struct nf_sink *sink, const struct nf_send *send)
{
    struct capture *capture = NF_CONTAINER(sink, struct capture, sink);

    assert_in_range(capture->count, 0, CAPTURE_MAX - 1);
    void *payload = memcpy(capture->payloads[capture->count], send->payload, send->length);
    capture->packets[capture->count++] = (struct nf_packet){*send->header, payload, send->length};
}

static const struct nf_packet *last_of(const struct capture *capture)
{
    return &capture->packets[capture->count - 1];
}

static int set_up(void **state)
{
    static const struct nf_serving config;

    (void)state;
    memset(&world, 0, sizeof world);
    world.requests.sink.send = world.replies.sink.send = world.forwarded.sink.send = keep;
    world.client = (struct nf_query_client){
        {&world.requests.sink, &world.client_cipher}, "m", .timeout = NF_SECOND};
    world.registry.config = &config;
    world.node.registry = &world.registry;
    world.node.upstream = (struct nf_query_peer){&world.forwarded.sink, &world.upstream_cipher};
    nf_request_table_init(&world.node.table);
    world.now = START;
    return !(nf_query_cipher_open(&world.client_cipher, &key, &error) &&
             nf_query_cipher_open(&world.node_cipher, &key, &error) &&
             nf_query_cipher_open(&world.upstream_cipher, &key, &error) &&
             nf_query_message_pack(&world.client.query,
                                   &(netfold_value){NULL, {&(float){1}, NETFOLD_FLOAT32}}, 1,
                                   NF_QUERY_MESSAGE_DATA_MAX, &error));
}

static int tear_down(void **state)
{
    (void)state;
    nf_query_cipher_close(&world.client_cipher);
    nf_query_cipher_close(&world.node_cipher);
    nf_query_cipher_close(&world.upstream_cipher);
    nf_query_message_free(&world.client.query);
    nf_query_message_free(&world.client.answer);
    nf_request_table_clear(&world.node.table);
    return 0;
}

static void to_node(const struct nf_packet *packet, struct nf_address from)
{
    struct nf_query_peer client = {&world.replies.sink, &world.node_cipher, {from}};
    struct nf_query_datagram datagram;

    assert_true(nf_query_datagram_read(&datagram, client.cipher, packet));
    nf_dispatcher_from_client(&world.node, &datagram, client, world.now);
}

static void to_client(const struct nf_packet *packet)
{
    struct nf_query_datagram datagram;

    assert_true(nf_query_datagram_read(&datagram, &world.client_cipher, packet));
    nf_query_client_receive(&world.client, &datagram, world.now);
}

/* Upstream answers whatever the node has passed on, with so many full pieces. */
static void answer(uint32_t pieces)
{
    static const char zeros[NF_PIECE_SIZE];

    while (world.forwarded.taken < world.forwarded.count) {
        struct nf_query_datagram piece = {
            {.size = pieces * NF_PIECE_SIZE, .serial = 1, .kind = NF_ANSWER},
            .bytes = zeros,
            NF_PIECE_SIZE};

        memcpy(&piece.header.id, &world.forwarded.packets[world.forwarded.taken++].header,
               sizeof piece.header.id);
        for (; piece.header.piece < pieces; piece.header.piece++)
            nf_dispatcher_from_upstream(&world.node, &piece, world.now);
    }
}

/* No timer fires. Returns the number of round trips. */
static unsigned ask(uint32_t answer_pieces)
{
    unsigned round_trips = 0;

    nf_query_client_start(&world.client, world.client.id + 1, world.now);
    for (; world.requests.taken < world.requests.count; round_trips++) {
        to_node(&world.requests.packets[world.requests.taken++], home);
        answer(answer_pieces);
        while (world.replies.taken < world.replies.count)
            to_client(&world.replies.packets[world.replies.taken++]);
    }
    assert_true(nf_query_message_is_complete(&world.client.answer));
    return round_trips;
}

/* Returns the bytes that the node sends in reply. */
static uint32_t replay(const struct nf_packet *packet, struct nf_address from, uint32_t pieces)
{
    uint32_t bytes = 0;

    to_node(packet, from);
    answer(pieces);
    while (world.replies.taken < world.replies.count)
        bytes += NF_HEADER_SIZE + world.replies.packets[world.replies.taken++].length;
    return bytes;
}

TEST(a_small_answer_takes_one_round_trip_from_the_start_and_after_a_pause)
{
    assert_int_equal(ask(3), 1);
    world.now += 2 * NF_COOKIE_PERIOD;
    assert_int_equal(ask(3), 1);
}

TEST(a_large_answer_takes_two_until_the_client_has_a_cookie)
{
    assert_int_equal(ask(4), 2);
    for (int i = 0; i < 3; i++, world.now += NF_COOKIE_PERIOD)
        assert_int_equal(ask(NF_BURST), 1);
}

TEST(copies_draw_no_more_than_their_own_size)
{
    ask(NF_BURST);
    ask(NF_BURST);
    const struct nf_packet *requests = world.requests.packets;
    assert_int_equal(world.requests.count, 3);
    assert_int_equal(requests[1].header.kind, NF_POLL);
    assert_int_equal(replay(&requests[1], home, NF_BURST), 0);
    for (unsigned i = 0; i < 3; i++)
        assert_in_range(replay(&requests[i], elsewhere, NF_BURST), 1,
                        NF_HEADER_SIZE + requests[i].length);

    world.now += 2 * NF_COOKIE_PERIOD;
    nf_request_table_expire(&world.node.table, world.now);
    assert_in_range(replay(&requests[2], home, NF_BURST), 1, NF_HEADER_SIZE + requests[2].length);
}

TEST(a_client_ignores_old_answers_and_its_own_datagrams)
{
    ask(1);
    nf_query_client_start(&world.client, world.client.id + 1, world.now);
    to_client(last_of(&world.replies));
    to_client(last_of(&world.requests));
    assert_false(world.client.heard);
    assert_null(world.client.answer.head);
}

TEST(the_holder_of_another_key_cannot_join_a_query)
{
    struct nf_query_peer intruder = {.cipher = &world.upstream_cipher, .route = {home}};
    struct nf_query_peer owner = {.cipher = &world.node_cipher, .route = {home}};

    ask(1);
    assert_non_null(nf_request_table_find(&world.node.table, world.client.id, &owner));
    assert_null(nf_request_table_find(&world.node.table, world.client.id, &intruder));
}

TEST(any_damage_is_found)
{
    struct nf_query_datagram datagram;

    ask(1);
    struct nf_packet packet = world.requests.packets[0];
    for (uint32_t i = 0; i < NF_HEADER_SIZE + packet.length; i++) {
        uint8_t *byte = i < NF_HEADER_SIZE ? (uint8_t *)&packet.header + i
                                           : &world.requests.payloads[0][i - NF_HEADER_SIZE];

        *byte ^= 1;
        assert_false(nf_query_datagram_read(&datagram, &world.node_cipher, &packet));
        *byte ^= 1;
    }
    packet.header.flags |= NF_CONGESTED; /* An ECN mark is no damage. */
    assert_true(nf_query_datagram_read(&datagram, &world.node_cipher, &packet));
    while (packet.length-- > 0)
        assert_false(nf_query_datagram_read(&datagram, &world.node_cipher, &packet));
}

TEST(a_restarted_node_answers_a_copy_with_another_nonce)
{
    ask(1);
    nf_query_cipher_close(&world.node_cipher);
    assert_true(nf_query_cipher_open(&world.node_cipher, &key, &error));
    replay(&world.requests.packets[0], elsewhere, 1);
    const uint8_t *first = world.replies.payloads[0] + world.replies.packets[0].length;
    const uint8_t *second = world.replies.payloads[1] + world.replies.packets[1].length;
    assert_int_equal(world.replies.count, 2);
    assert_memory_not_equal(first - NF_TRAILER_MAX, second - NF_TRAILER_MAX, 12);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(a_small_answer_takes_one_round_trip_from_the_start_and_after_a_pause),
        CASE(a_large_answer_takes_two_until_the_client_has_a_cookie),
        CASE(copies_draw_no_more_than_their_own_size),
        CASE(a_client_ignores_old_answers_and_its_own_datagrams),
        CASE(the_holder_of_another_key_cannot_join_a_query),
        CASE(any_damage_is_found),
        CASE(a_restarted_node_answers_a_copy_with_another_nonce),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
