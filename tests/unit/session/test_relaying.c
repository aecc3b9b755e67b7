/* The relay and the peer dialer, on channels that lead nowhere. test_isolation.c has whole jobs. */
#include "session/peer_dialer.h"
#include "session/relay_server.h"
#include "test.h"

#define CHANNELS 512

struct nf_channel {
    uint32_t incoming; /* How many such messages it has been sent. */
};

struct network {
    struct nf_channel_io io;
    uint32_t count;
    struct nf_channel channels[CHANNELS];
};

static struct nf_channel *open_channel(struct network *network)
{
    assert_true(network->count < CHANNELS);
    return &network->channels[network->count++];
}

static struct nf_channel *dial(struct nf_channel_io *io, const struct nf_dial *to,
                               struct nf_error *error)
{
    (void)to;
    (void)error;
    return open_channel(NF_CONTAINER(io, struct network, io));
}

static void send_message(struct nf_channel_io *io, struct nf_channel *channel,
                         const struct nf_message *message)
{
    (void)io;
    channel->incoming += message->type == NF_MSG_INCOMING;
}

static void close_channel(struct nf_channel_io *io, struct nf_channel *channel, bool stalled)
{
    (void)io;
    (void)channel;
    (void)stalled;
}

/* Makes so many requests for one address. Returns the channel of the last. */
static struct nf_channel *request(struct nf_relay_server *server, enum nf_message_type type,
                                  uint32_t count)
{
    struct nf_registrant registrant = {.tenant = ""};

    for (uint32_t i = 0; i < count; i++) {
        registrant.channel = open_channel(NF_CONTAINER(server->io, struct network, io));
        nf_relay_server_accept(server, &registrant, &(struct nf_message){type}, NF_SECOND);
    }
    return registrant.channel;
}

TEST(one_request_draws_few_messages_from_a_relay)
{
    struct network network = {{dial, send_message, close_channel}};
    struct nf_relay_server server = {&network.io};
    const struct nf_channel *oldest = request(&server, NF_MSG_LISTEN, 1);
    const struct nf_channel *newest = request(&server, NF_MSG_LISTEN, 10);

    request(&server, NF_MSG_CONNECT, 300);
    assert_int_equal(newest->incoming, 300);
    assert_int_equal(oldest->incoming, 0);
    assert_int_equal(request(&server, NF_MSG_LISTEN, 1)->incoming, 128);
    nf_relay_server_clear(&server);
}

/* Returns whether the dial is a call, which would go on to the relays if it met a stranger. */
static bool reach(struct nf_session *session, struct network *network,
                  const struct nf_peer_info *peer)
{
    struct nf_channel_io *io = &session->peer_dialer.io;
    struct nf_dial to = {nf_session_address(session, peer, peer->control_port), peer->secret,
                         NF_SECOND, .peer = peer};
    struct nf_error error;
    struct nf_channel *channel = io->dial(io, &to, &error);
    struct nf_channel *direct = &network->channels[network->count - 1];
    bool is_call = channel != direct;

    assert_true(
        nf_peer_dialer_translate(session, &(struct nf_channel_event){NF_CHANNEL_READY, direct}));
    io->close(io, channel, false);
    return is_call;
}

/* Containers on two hosts have the same address, and with NETFOLD_PORTS the same port. */
TEST(reaching_a_rank_says_nothing_of_another_at_its_address)
{
    static struct nf_session session;
    struct network network = {{dial, send_message, close_channel}};
    struct nf_session_driver driver = {.io = &network.io};
    struct nf_process_notes notes = {0};
    struct nf_peer_info near = {.secret = {1}, .ip = {0xfd}, .machine = {1}, .control_port = 20000};
    struct nf_peer_info far = {.secret = {2}, .ip = {0xfd}, .machine = {2}, .control_port = 20000};

    session.driver = &driver;
    session.config.aggregator_count = 1;
    session.config.notes = &notes;
    session.has_left_relays = true;
    nf_peer_dialer_init(&session);
    assert_true(reach(&session, &network, &near));
    assert_false(reach(&session, &network, &near));
    assert_true(reach(&session, &network, &far));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_request_draws_few_messages_from_a_relay),
        cmocka_unit_test(reaching_a_rank_says_nothing_of_another_at_its_address),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
