#include "channel/connection.h"

#include "net/socket.h"
#include "session/codec.h"

#include <errno.h>
#include <jansson.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHUNK 16384
#define BACKLOG_MAX (2 * NF_MESSAGE_MAX)

enum progress {
    FAILED,
    WAITING, /* The socket is empty. */
    ADVANCED,
};

static bool append(struct nf_bytes *bytes, const void *data, size_t size)
{
    if (bytes->size + size > bytes->capacity) {
        size_t capacity = 2 * (bytes->size + size);
        char *grown = realloc(bytes->data, capacity);

        if (!grown)
            return false;
        bytes->data = grown;
        bytes->capacity = capacity;
    }
    if (size > 0)
        memcpy(bytes->data + bytes->size, data, size);
    bytes->size += size;
    return true;
}

static void discard(struct nf_bytes *bytes, size_t size)
{
    bytes->size -= size;
    if (bytes->size == 0) {
        free(bytes->data);
        *bytes = (struct nf_bytes){0};
    } else if (size > 0) {
        memmove(bytes->data, bytes->data + size, bytes->size);
    }
}

/* The kernel ends the connection two minutes after the peer's host vanishes. It does not mind a
 * peer that is only suspended. On lossy links, heartbeats must not back off. */
static void set_tcp_options(int fd)
{
    nf_socket_set(fd, SOL_TCP, TCP_NODELAY, 1);
    nf_socket_set(fd, SOL_TCP, TCP_THIN_LINEAR_TIMEOUTS, 1);
    nf_socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    nf_socket_set(fd, SOL_TCP, TCP_KEEPIDLE, 60);
    nf_socket_set(fd, SOL_TCP, TCP_KEEPINTVL, 10);
    nf_socket_set(fd, SOL_TCP, TCP_KEEPCNT, 6);
}

bool nf_connection_init(struct nf_connection *connection, int fd, SSL_CTX *context,
                        const struct nf_keyring *ring, bool server)
{
    char greeting[32];
    int length = snprintf(greeting, sizeof greeting, "{\"netfold\":%d}\n", NF_PROTOCOL_VERSION);

    *connection =
        (struct nf_connection){.fd = fd, .size_max = server ? NF_REQUEST_MAX : NF_MESSAGE_MAX};
    set_tcp_options(fd);
    return nf_tls_open(&connection->tls, context, ring, server) &&
           append(&connection->plain_out, greeting, (size_t)length);
}

void nf_connection_close(struct nf_connection *connection)
{
    nf_close(&connection->fd);
    nf_tls_close(&connection->tls);
    free(connection->plain_out.data);
    free(connection->plain_in.data);
}

size_t nf_connection_held(const struct nf_connection *connection)
{
    return connection->plain_in.size + connection->plain_out.size +
           BIO_ctrl_pending(connection->tls.outgoing);
}

/* ---- Writing ---- */

void nf_connection_put(struct nf_connection *connection, uint32_t channel,
                       const struct nf_message *message)
{
    struct nf_bytes *out = &connection->plain_out;
    struct nf_blob *blob = NULL;
    char *text = message ? nf_message_encode(message, &blob) : strdup("");
    char head[32];
    int length = snprintf(head, sizeof head, "%u %zu ", channel, nf_blob_size(blob));

    if (!connection->broken &&
        (out->size + BIO_ctrl_pending(connection->tls.outgoing) > BACKLOG_MAX || !text ||
         !append(out, head, (size_t)length) || !append(out, text, strlen(text)) ||
         !append(out, "\n", 1) || (blob && !append(out, blob->data, blob->size)))) {
        connection->broken = true;
        connection->culprit = channel;
    }
    free(text);
}

static void encrypt_waiting(struct nf_connection *connection)
{
    struct nf_bytes *out = &connection->plain_out;

    if (connection->broken || !nf_tls_ready(&connection->tls))
        return;
    connection->broken = !nf_tls_write(&connection->tls, out->data, out->size);
    discard(out, out->size);
}

/* A failed write is left for the reading side to report, after the peer's last words. */
bool nf_connection_flush(struct nf_connection *connection)
{
    encrypt_waiting(connection);
    for (;;) {
        char *waiting = NULL;
        char spent[CHUNK];
        size_t size = nf_min((size_t)BIO_get_mem_data(connection->tls.outgoing, &waiting), CHUNK);

        if (size == 0) {
            nf_tls_trim(&connection->tls, NF_REQUEST_MAX);
            return false;
        }
        ssize_t sent = send(connection->fd, waiting, size, MSG_NOSIGNAL);
        if (sent < 0 && (errno == EAGAIN || errno == EINTR))
            return true;
        if (sent < 0) {
            connection->failure = connection->failure ? connection->failure : errno;
            return false;
        }
        BIO_read(connection->tls.outgoing, spent, (int)sent);
    }
}

/* ---- Reading ---- */

/* Adds to the plaintext. */
static enum progress fill(struct nf_connection *connection, struct nf_error *error)
{
    char chunk[CHUNK];
    ssize_t size = nf_tls_read(&connection->tls, chunk, sizeof chunk, error);

    discard(&connection->plain_in, connection->taken);
    connection->taken = 0;
    if (size < 0)
        return FAILED;
    if (size > 0) {
        connection->broken |= !append(&connection->plain_in, chunk, (size_t)size);
        return ADVANCED;
    }
    size = recv(connection->fd, chunk, sizeof chunk, 0);
    if (size > 0) {
        connection->broken |= BIO_write(connection->tls.incoming, chunk, (int)size) != size;
        return ADVANCED;
    }
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return WAITING;
    if (size < 0 && !connection->failure)
        connection->failure = errno;
    nf_error_set(error, connection->greeted ? NETFOLD_ERR_PEER : NETFOLD_ERR_NETWORK, "%s",
                 connection->failure ? strerror(connection->failure) : "the connection ended");
    return FAILED;
}

static void consume(struct nf_connection *connection, size_t size)
{
    connection->taken += size;
    connection->searched = 0;
}

/* This line has the same form in every version. */
static bool take_greeting(struct nf_connection *connection, const char *line, size_t length,
                          struct nf_error *error)
{
    json_t *greeting = json_loadb(line, length, 0, NULL);
    json_int_t version = json_integer_value(json_object_get(greeting, "netfold"));

    json_decref(greeting);
    consume(connection, length + 1);
    connection->greeted = version == NF_PROTOCOL_VERSION;
    if (version <= 0)
        return nf_fail(error, NETFOLD_ERR_NETWORK, "it does not speak netfold's protocol");
    return connection->greeted ||
           nf_fail(error, NETFOLD_ERR_VERSION,
                   "it speaks protocol version %lld, and this side version %d", version,
                   NF_PROTOCOL_VERSION);
}

static bool check_size(const struct nf_connection *connection, size_t size, struct nf_error *error)
{
    return size <= connection->size_max ||
           nf_fail(error, NETFOLD_ERR_INVALID, "a control message has over %zu bytes",
                   connection->size_max);
}

/* Reads digits and the space after them, from a line that ends in a line feed. */
static bool take_number(const char **at, uint32_t *number)
{
    char *end = NULL;
    unsigned long long value = **at >= '0' && **at <= '9' ? strtoull(*at, &end, 10) : 0;

    if (!end || *end != ' ' || value > UINT32_MAX)
        return false;
    *number = (uint32_t)value;
    *at = end + 1;
    return true;
}

static void decode(struct nf_frame *frame, const char *text, const char *end, size_t blob_size)
{
    struct nf_blob *blob = blob_size > 0 ? nf_blob_create(end + 1, blob_size) : NULL;

    if (blob_size > 0 && !blob)
        (void)nf_fail_memory(&frame->error);
    else if (text < end)
        frame->message = nf_message_decode(text, (size_t)(end - text), blob, &frame->error);
    nf_blob_release(blob);
}

static enum progress take_frame(struct nf_connection *connection, const char *line, size_t length,
                                struct nf_frame *frame, struct nf_error *error)
{
    const char *text = line;
    uint32_t channel = 0;
    uint32_t blob_size = 0;

    if (!take_number(&text, &channel) || channel == 0 || !take_number(&text, &blob_size)) {
        nf_error_set(error, NETFOLD_ERR_INVALID, "a control message is malformed");
        return FAILED;
    }
    if (!check_size(connection, blob_size, error))
        return FAILED;
    if (connection->plain_in.size - connection->taken < length + 1 + blob_size)
        return fill(connection, error);
    frame->channel = channel;
    decode(frame, text, line + length, blob_size);
    consume(connection, length + 1 + blob_size);
    return ADVANCED;
}

static enum progress advance(struct nf_connection *connection, struct nf_frame *frame,
                             struct nf_error *error)
{
    size_t held = connection->plain_in.size - connection->taken;

    if (held == connection->searched)
        return fill(connection, error);
    const char *line = connection->plain_in.data + connection->taken;
    const char *end = memchr(line + connection->searched, '\n', held - connection->searched);
    size_t length = connection->searched = end ? (size_t)(end - line) : held;
    if (!check_size(connection, length, error))
        return FAILED;
    if (!end)
        return fill(connection, error);
    if (connection->greeted)
        return take_frame(connection, line, length, frame, error);
    return take_greeting(connection, line, length, error) ? ADVANCED : FAILED;
}

bool nf_connection_get(struct nf_connection *connection, struct nf_frame *frame,
                       struct nf_error *error)
{
    enum progress progress = ADVANCED;

    frame->channel = 0;
    frame->message = NULL;
    frame->error.status = NETFOLD_OK;
    while (frame->channel == 0 && progress == ADVANCED) {
        if (connection->broken)
            return nf_fail(error, NETFOLD_ERR_SYSTEM, "no memory for its control messages");
        progress = advance(connection, frame, error);
    }
    return progress != FAILED;
}
