/* Many channels on one connection. One loop holds both ends, and its server echoes each message. */
#include "base/clock.h"
#include "channel/loop.h"
#include "test.h"

#include <poll.h>

#define TIMEOUT (60 * NF_SECOND) /* Only a failing test waits for this. */

struct server {
    struct nf_acceptor acceptor;
    struct nf_handler handler;
    struct nf_loop *loop;
    struct nf_listener *listener;
    struct nf_address address;
    uint16_t last_port; /* Of the connection on which the last channel was opened. */
    unsigned ended;
    struct nf_memory_budget budget; /* New channels are charged to it, unless its limit is 0. */
};

struct client {
    struct nf_handler handler;
    struct nf_channel *channel; /* NULL once it has ended. */
    unsigned echoes;
    uint32_t last_echo;
    struct nf_error refusal;
    struct nf_error end;
    bool was_refused;
};

static const struct nf_keyring ring = {{{"one"}, {"two"}}};
static struct server server;

static void echo(struct nf_handler *handler, const struct nf_channel_event *event)
{
    (void)handler;
    if (event->kind == NF_CHANNEL_MESSAGE)
        nf_channel_send(event->channel, event->message);
    server.ended += event->kind == NF_CHANNEL_CLOSED;
}

static void accept_channel(struct nf_acceptor *acceptor, struct nf_channel *channel,
                           const struct nf_message *message)
{
    (void)acceptor;
    server.last_port = nf_channel_peer(channel)->port;
    nf_channel_adopt(channel, &server.handler);
    if (server.budget.limit > 0)
        nf_channel_trust_within(channel, &server.budget);
    nf_channel_send(channel, message);
}

static void fail_to_accept(struct nf_acceptor *acceptor, const struct nf_address *peer,
                           const struct nf_error *why)
{
    (void)acceptor;
    (void)peer;
    fail_msg("%s", why->message);
}

static int start_server(void **state)
{
    struct nf_error error;

    (void)state;
    server = (struct server){{accept_channel, fail_to_accept}, {echo}, nf_loop_create(&error)};
    nf_address_parse("127.0.0.1", &server.address);
    server.listener = nf_loop_listen(server.loop, &server.address, (struct nf_ports){0}, &ring,
                                     &server.acceptor, &error);
    return server.listener == NULL;
}

static int stop_server(void **state)
{
    (void)state;
    nf_loop_destroy(server.loop);
    return 0;
}

static void turn(nf_time deadline)
{
    assert_true(nf_now() < deadline);
    deadline = nf_min(deadline, nf_loop_flush(server.loop));
    poll(&(struct pollfd){nf_loop_fd(server.loop), POLLIN}, 1, nf_poll_timeout(deadline));
    nf_loop_run(server.loop);
}

#define RUN_UNTIL(condition)                                   \
    for (nf_time deadline = nf_now() + TIMEOUT; !(condition);) \
    turn(deadline)

static void note_event(struct nf_handler *handler, const struct nf_channel_event *event)
{
    struct client *client = NF_CONTAINER(handler, struct client, handler);

    if (event->kind == NF_CHANNEL_CLOSED) {
        client->channel = NULL;
        client->end = event->why;
        client->was_refused = event->refused;
    } else if (event->kind == NF_CHANNEL_MESSAGE && event->message->type == NF_MSG_REFUSAL) {
        client->refusal = event->message->refusal.error;
    } else if (event->kind == NF_CHANNEL_MESSAGE) {
        client->echoes++;
        client->last_echo = event->message->grant.credit;
    }
}

/* Returns whether the number came back. If not, the channel has ended. */
static bool is_echoed(struct client *client, uint32_t number)
{
    unsigned before = client->echoes;

    nf_channel_send(client->channel, NF_MESSAGE(GRANT, .grant = {number}));
    RUN_UNTIL(client->echoes > before || !client->channel);
    return client->echoes == before + 1 && client->last_echo == number;
}

static void dial(struct client *client, const struct nf_key *key, bool exclusive)
{
    struct nf_dial dial = {server.address, .timeout = TIMEOUT, .exclusive = exclusive};
    struct nf_error error;

    *client = (struct client){{note_event}};
    client->channel =
        nf_loop_dial(server.loop, &dial, key, (struct nf_ports){0}, &client->handler, &error);
    assert_non_null(client->channel);
}

/* Returns the port of its connection, as the server sees it. */
static uint16_t open_channel(struct client *client, const struct nf_key *key, bool exclusive)
{
    dial(client, key, exclusive);
    assert_true(is_echoed(client, 1));
    return server.last_port;
}

TEST(channels_with_one_key_share_a_connection)
{
    struct client clients[5];
    uint16_t port = open_channel(&clients[0], ring.keys, false);

    assert_int_not_equal(open_channel(&clients[1], ring.keys, true), port);
    assert_int_not_equal(open_channel(&clients[2], &ring.keys[1], false), port);
    assert_int_equal(open_channel(&clients[3], ring.keys, false), port);
    assert_true(is_echoed(&clients[0], 10));
    assert_int_equal(clients[3].echoes, 1);

    nf_channel_close(clients[0].channel);
    assert_true(is_echoed(&clients[3], 11));
    assert_int_equal(server.ended, 1);
    assert_int_equal(open_channel(&clients[4], ring.keys, false), port);
}

TEST(channels_may_speak_in_another_order_than_they_were_dialled)
{
    struct client first;
    struct client second;

    dial(&first, ring.keys, false);
    dial(&second, ring.keys, false);
    assert_true(is_echoed(&second, 2));
    assert_true(is_echoed(&first, 1));
}

TEST(a_malformed_message_ends_only_its_channel)
{
    struct client good;
    struct client bad;
    uint16_t port = open_channel(&good, ring.keys, false);

    for (int is_first = 0; is_first < 2; is_first++) {
        dial(&bad, ring.keys, false);
        assert_true(is_first || is_echoed(&bad, 1));
        nf_channel_send(bad.channel, NF_MESSAGE(ADMIT, .admit = {.size = NF_RANKS_MAX + 1}));
        RUN_UNTIL(!bad.channel);
        assert_int_equal(bad.refusal.status, NETFOLD_ERR_INVALID);
        assert_contains(bad.refusal.message, "'admit' is malformed, at 'size'");
        assert_true(is_echoed(&good, 2));
    }
    assert_int_equal(open_channel(&bad, ring.keys, false), port);
}

TEST(a_message_that_cannot_be_queued_is_fatal_only_to_its_channel)
{
    struct nf_blob *table = nf_blob_create(NULL, 8 * NF_MIB);
    struct client good;
    struct client greedy;

    assert_int_equal(open_channel(&good, ring.keys, false),
                     open_channel(&greedy, ring.keys, false));
    for (int i = 0; i < 3; i++)
        nf_channel_send(greedy.channel, NF_MESSAGE(PEERS, .peers = {table}));
    nf_blob_release(table);
    nf_channel_send(good.channel, NF_MESSAGE(HEARTBEAT));
    RUN_UNTIL(!good.channel && !greedy.channel);
    assert_int_equal(greedy.end.status, NETFOLD_ERR_SYSTEM);
    assert_true(nf_error_is_transient(&good.end));
}

TEST(a_connection_that_exceeds_its_budget_ends)
{
    struct nf_blob *fitting = nf_blob_create(NULL, NF_MIB / 4);
    struct nf_blob *excessive = nf_blob_create(NULL, 2 * NF_MIB);
    struct client modest;
    struct client greedy;

    server.budget.limit = NF_MIB;
    open_channel(&modest, ring.keys, true);
    open_channel(&greedy, ring.keys, true);
    nf_channel_send(greedy.channel, NF_MESSAGE(PEERS, .peers = {excessive}));
    RUN_UNTIL(!greedy.channel || greedy.echoes > 1);
    assert_null(greedy.channel);
    for (unsigned echoes = 2; echoes < 10; echoes++) {
        nf_channel_send(modest.channel, NF_MESSAGE(PEERS, .peers = {fitting}));
        RUN_UNTIL(!modest.channel || modest.echoes == echoes);
        assert_non_null(modest.channel);
    }
    assert_int_equal(server.budget.used, 0);
    nf_blob_release(fitting);
    nf_blob_release(excessive);
}

TEST(a_stalled_connection_is_not_reused)
{
    struct client stalled;
    struct client fresh;
    uint16_t port = open_channel(&stalled, ring.keys, false);

    nf_channel_mark_stalled(stalled.channel);
    assert_int_not_equal(open_channel(&fresh, ring.keys, false), port);
    assert_true(is_echoed(&stalled, 2));
}

TEST(a_closed_listener_keeps_its_channels_and_takes_no_more)
{
    struct client early;
    struct client late;

    open_channel(&early, ring.keys, false);
    nf_listener_close(server.listener);
    dial(&late, ring.keys, false);
    assert_false(is_echoed(&late, 1));
    assert_int_not_equal(late.refusal.status, NETFOLD_OK);
    dial(&late, ring.keys, true);
    assert_false(is_echoed(&late, 1));
    assert_true(late.was_refused);
    assert_true(is_echoed(&early, 2));
}

int main(void)
{
#define WITH_SERVER(test) cmocka_unit_test_setup_teardown(test, start_server, stop_server)
    const struct CMUnitTest tests[] = {
        WITH_SERVER(channels_with_one_key_share_a_connection),
        WITH_SERVER(channels_may_speak_in_another_order_than_they_were_dialled),
        WITH_SERVER(a_malformed_message_ends_only_its_channel),
        WITH_SERVER(a_message_that_cannot_be_queued_is_fatal_only_to_its_channel),
        WITH_SERVER(a_connection_that_exceeds_its_budget_ends),
        WITH_SERVER(a_stalled_connection_is_not_reused),
        WITH_SERVER(a_closed_listener_keeps_its_channels_and_takes_no_more),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
