/* Control messages between two streams, over a pair of sockets. */
#include "base/numbers.h"
#include "channel/stream.h"
#include "test.h"

#include <sys/socket.h>

struct pair {
    SSL_CTX *context;
    struct nf_stream client;
    struct nf_stream server;
    struct nf_error error; /* the server's */
};

static void open_pair(struct pair *pair)
{
    const struct nf_keyring ring = {0};
    int fds[2];

    pair->context = nf_tls_context(&pair->error);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds), 0);
    assert_true(nf_stream_open(&pair->client, fds[0], pair->context, &ring, false));
    assert_true(nf_stream_open(&pair->server, fds[1], pair->context, &ring, true));
}

static void close_pair(struct pair *pair)
{
    nf_stream_close(&pair->client);
    nf_stream_close(&pair->server);
    SSL_CTX_free(pair->context);
}

/* The server's next message, or NULL if none has come whole or the stream has ended. */
static json_t *receive(struct pair *pair)
{
    json_t *message = NULL;
    struct nf_error error;

    pair->error.status = NETFOLD_OK;
    for (int turn = 0; turn < 8 && !message; turn++) {
        assert_true(nf_stream_get(&pair->client, &message, &error));
        nf_stream_flush(&pair->client);
        if (!nf_stream_get(&pair->server, &message, &pair->error))
            break;
        nf_stream_flush(&pair->server);
    }
    return message;
}

static void say(struct pair *pair, const char *bytes, size_t size)
{
    nf_stream_put_bytes(&pair->client, &(struct nf_bytes){(char *)bytes, size});
}

TEST(an_attachment_holds_any_bytes_and_may_come_in_pieces)
{
    static char sent[NF_REQUEST_MAX];
    static char got[NF_REQUEST_MAX];
    struct nf_bytes bytes = {0};
    struct pair pair;

    for (size_t i = 0; i < sizeof sent; i++)
        sent[i] = (char)(i + '\n');
    json_t *message = nf_message_attaching("cards", sent, sizeof sent);
    assert_true(nf_stream_write_out(message, &bytes));
    json_decref(message);
    open_pair(&pair);
    say(&pair, bytes.data, bytes.size - 1);
    assert_null(receive(&pair));
    assert_int_equal(pair.error.status, NETFOLD_OK);
    say(&pair, bytes.data + bytes.size - 1, 1);
    say(&pair, "{\"type\":\"next\"}\n", 16);

    message = receive(&pair);
    assert_true(nf_message_is(message, "cards"));
    assert_false(nf_message_attachment(message, got, sizeof got - 1));
    assert_true(nf_message_attachment(message, got, sizeof got));
    assert_memory_equal(got, sent, sizeof sent);
    json_decref(message);
    message = receive(&pair);
    assert_true(nf_message_is(message, "next"));
    assert_false(nf_message_attachment(message, got, 0));
    json_decref(message);
    free(bytes.data);
    close_pair(&pair);
}

TEST(an_attachment_of_a_bad_size_ends_the_stream)
{
    static const char *const cases[][2] = {
        {"{\"attachment\":65537}\n", "over 65536 bytes"},
        {"{\"attachment\":4294967297}\n", "malformed"},
        {"{\"attachment\":-1}\n", "malformed"},
        {"{\"attachment\":0}\n", "malformed"},
        {"{\"attachment\":\"ab\"}\n", "malformed"},
    };

    for (size_t i = 0; i < NF_LENGTH(cases); i++) {
        struct pair pair;

        open_pair(&pair);
        say(&pair, cases[i][0], strlen(cases[i][0]));
        assert_null(receive(&pair));
        assert_int_equal(pair.error.status, NETFOLD_ERR_NETWORK);
        assert_contains(pair.error.message, cases[i][1]);
        close_pair(&pair);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_attachment_holds_any_bytes_and_may_come_in_pieces),
        cmocka_unit_test(an_attachment_of_a_bad_size_ends_the_stream),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
