/* Frames between two connections, over a pair of sockets. */
#include "support/control.h"
#include "test.h"

#include <sys/socket.h>

struct pair {
    SSL_CTX *context;
    struct nf_connection client;
    struct nf_connection server;
    struct nf_error error; /* Why the server's side has ended. */
};

static void open_pair(struct pair *pair)
{
    const struct nf_keyring ring = {0};
    int fds[2];

    pair->context = nf_tls_context(&pair->error);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds), 0);
    assert_true(nf_connection_init(&pair->client, fds[0], pair->context, &ring, false));
    assert_true(nf_connection_init(&pair->server, fds[1], pair->context, &ring, true));
}

static void close_pair(struct pair *pair)
{
    nf_connection_close(&pair->client);
    nf_connection_close(&pair->server);
    SSL_CTX_free(pair->context);
}

/* Returns the server's next frame. Its channel is 0 if none has come whole. */
static struct nf_frame receive(struct pair *pair)
{
    struct nf_frame frame = {0};
    struct nf_error error;

    pair->error.status = NETFOLD_OK;
    for (int turn = 0; turn < 8 && frame.channel == 0; turn++) {
        assert_true(nf_connection_get(&pair->client, &frame, &error));
        nf_connection_flush(&pair->client);
        if (!nf_connection_get(&pair->server, &frame, &pair->error))
            break;
        nf_connection_flush(&pair->server);
    }
    return frame;
}

static void say(struct pair *pair, const char *text)
{
    append_bytes(&pair->client.plain_out, text, strlen(text));
}

TEST(a_blob_holds_any_bytes_and_may_come_in_pieces)
{
    struct nf_blob *sent = nf_blob_create(NULL, NF_REQUEST_MAX);
    struct pair pair;

    for (size_t i = 0; i < sent->size; i++)
        sent->data[i] = (uint8_t)(i + '\n');
    open_pair(&pair);
    nf_connection_put(&pair.client, 7, NF_MESSAGE(PEERS, .peers = {sent}));
    pair.client.plain_out.size--;
    assert_int_equal(receive(&pair).channel, 0);
    assert_int_equal(pair.error.status, NETFOLD_OK);
    append_bytes(&pair.client.plain_out, &sent->data[sent->size - 1], 1);
    nf_connection_put(&pair.client, 8, NULL);

    struct nf_frame frame = receive(&pair);
    assert_int_equal(frame.channel, 7);
    assert_true(nf_message_equal(frame.message, NF_MESSAGE(PEERS, .peers = {sent})));
    nf_message_free(frame.message);
    frame = receive(&pair);
    assert_int_equal(frame.channel, 8);
    assert_null(frame.message);
    assert_int_equal(frame.error.status, NETFOLD_OK);
    nf_blob_release(sent);
    close_pair(&pair);
}

TEST(a_malformed_message_spoils_only_its_frame)
{
    struct pair pair;

    open_pair(&pair);
    say(&pair, "1 3 {\nabc2 0 {\"type\":\"close\"}\n");
    struct nf_frame frame = receive(&pair);
    assert_int_equal(frame.channel, 1);
    assert_int_equal(frame.error.status, NETFOLD_ERR_INVALID);
    frame = receive(&pair);
    assert_int_equal(frame.channel, 2);
    assert_int_equal(frame.message->type, NF_MSG_CLOSE);
    nf_message_free(frame.message);
    close_pair(&pair);
}

TEST(a_malformed_frame_ends_the_connection)
{
    static char endless[NF_REQUEST_MAX + 2];
    static const char *const cases[][2] = {
        {endless, "over 65536 bytes"},
        {"1 65537 {}\n", "over 65536 bytes"},
        {"1 4294967297 {}\n", "malformed"},
        {"1 -1 {}\n", "malformed"},
        {"0 0 {}\n", "malformed"},
        {"1 {}\n", "malformed"},
        {"\n", "malformed"},
    };

    memset(endless, 'x', sizeof endless - 1);
    for (size_t i = 0; i < NF_LENGTH(cases); i++) {
        struct pair pair;

        open_pair(&pair);
        say(&pair, cases[i][0]);
        assert_int_equal(receive(&pair).channel, 0);
        assert_int_equal(pair.error.status, NETFOLD_ERR_INVALID);
        assert_contains(pair.error.message, cases[i][1]);
        close_pair(&pair);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_blob_holds_any_bytes_and_may_come_in_pieces),
        cmocka_unit_test(a_malformed_message_spoils_only_its_frame),
        cmocka_unit_test(a_malformed_frame_ends_the_connection),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
