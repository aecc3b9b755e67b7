#include "channel/stream.h"

#include "base/numbers.h"
#include "net/socket.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>

#define CHUNK 16384
#define BACKLOG_MAX (2 * NF_MESSAGE_MAX)

static int append(const char *data, size_t size, void *buffer)
{
    struct nf_bytes *bytes = buffer;

    if (bytes->size + size > bytes->capacity) {
        size_t capacity = 2 * (bytes->size + size);
        char *grown = realloc(bytes->data, capacity);

        if (!grown)
            return -1;
        bytes->data = grown;
        bytes->capacity = capacity;
    }
    if (size > 0)
        memcpy(bytes->data + bytes->size, data, size);
    bytes->size += size;
    return 0;
}

static void discard(struct nf_bytes *bytes, size_t size)
{
    bytes->size -= size;
    if (bytes->size > 0) {
        memmove(bytes->data, bytes->data + size, bytes->size);
    } else {
        free(bytes->data);
        *bytes = (struct nf_bytes){0};
    }
}

/* The kernel ends the connection two minutes after the peer's host vanishes. It does not mind a
 * peer that is only suspended. */
static void set_tcp_options(int fd)
{
    nf_socket_set(fd, SOL_TCP, TCP_NODELAY, 1);
    nf_socket_set(fd, SOL_TCP, TCP_THIN_LINEAR_TIMEOUTS,
                  1); /* on lossy links, heartbeats must not back off */
    nf_socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    nf_socket_set(fd, SOL_TCP, TCP_KEEPIDLE, 60);
    nf_socket_set(fd, SOL_TCP, TCP_KEEPINTVL, 10);
    nf_socket_set(fd, SOL_TCP, TCP_KEEPCNT, 6);
}

bool nf_stream_open(struct nf_stream *stream, int fd, SSL_CTX *context,
                    const struct nf_keyring *ring, bool server)
{
    *stream = (struct nf_stream){.fd = fd, .line_max = server ? NF_REQUEST_MAX : NF_MESSAGE_MAX};
    set_tcp_options(fd);
    if (!nf_tls_open(&stream->tls, context, ring, server))
        return false;
    json_t *greeting = json_pack("{si}", "netfold", NF_PROTOCOL_VERSION);
    nf_stream_put(stream, greeting);
    json_decref(greeting);
    return !stream->broken;
}

void nf_stream_close(struct nf_stream *stream)
{
    nf_close(&stream->fd);
    nf_tls_close(&stream->tls);
    free(stream->plain_out.data);
    free(stream->plain_in.data);
    json_decref(stream->awaiting);
}

static bool write_line(const json_t *message, struct nf_bytes *bytes)
{
    return message && json_dump_callback(message, append, bytes, JSON_COMPACT) == 0 &&
           append("\n", 1, bytes) == 0;
}

bool nf_stream_write_out(const json_t *message, struct nf_bytes *bytes)
{
    const json_t *attachment = json_object_get(message, NF_ATTACHMENT);

    if (!attachment)
        return write_line(message, bytes);
    size_t size = json_string_length(attachment);
    json_t *line = json_copy((json_t *)message);
    bool ok = json_object_size(line) == json_object_size(message) &&
              json_object_set_new(line, NF_ATTACHMENT, nf_json_count(size)) == 0 &&
              write_line(line, bytes) && append(json_string_value(attachment), size, bytes) == 0;

    json_decref(line);
    return ok;
}

void nf_stream_put(struct nf_stream *stream, const json_t *message)
{
    if (BIO_ctrl_pending(stream->tls.outgoing) > BACKLOG_MAX ||
        !nf_stream_write_out(message, &stream->plain_out))
        stream->broken = true;
}

/* In pieces, so that what the socket takes never lies in memory whole. */
void nf_stream_put_bytes(struct nf_stream *stream, const struct nf_bytes *bytes)
{
    for (size_t at = 0; at < bytes->size; at += CHUNK) {
        if (at > 0)
            nf_stream_flush(stream);
        stream->broken |=
            append(bytes->data + at, nf_min(bytes->size - at, CHUNK), &stream->plain_out) != 0;
    }
}

static void encrypt_waiting(struct nf_stream *stream)
{
    if (stream->broken || !nf_tls_ready(&stream->tls))
        return;
    stream->broken = !nf_tls_write(&stream->tls, stream->plain_out.data, stream->plain_out.size);
    discard(&stream->plain_out, stream->plain_out.size);
}

/* A failed write is left for the reading side to report, after the peer's last words. */
bool nf_stream_flush(struct nf_stream *stream)
{
    encrypt_waiting(stream);
    for (;;) {
        char *waiting = NULL;
        char spent[CHUNK];
        size_t size = nf_min((size_t)BIO_get_mem_data(stream->tls.outgoing, &waiting), CHUNK);

        if (size == 0)
            return false;
        ssize_t sent = send(stream->fd, waiting, size, MSG_NOSIGNAL);
        if (sent < 0 && (errno == EAGAIN || errno == EINTR))
            return true;
        if (sent < 0) {
            stream->failure = stream->failure ? stream->failure : errno;
            return false;
        }
        BIO_read(stream->tls.outgoing, spent, (int)sent);
    }
}

/* Adds to the plaintext. Returns 1 on progress, 0 if the socket is empty, or -1. */
static int fill(struct nf_stream *stream, struct nf_error *error)
{
    char chunk[CHUNK];
    ssize_t size = nf_tls_read(&stream->tls, chunk, sizeof chunk, error);

    if (size < 0)
        return -1;
    if (size > 0) {
        stream->broken |= append(chunk, (size_t)size, &stream->plain_in) != 0;
        return 1;
    }
    size = recv(stream->fd, chunk, sizeof chunk, 0);
    if (size > 0) {
        stream->broken |= BIO_write(stream->tls.incoming, chunk, (int)size) != size;
        return 1;
    }
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return 0;
    int failure = size < 0 ? errno : stream->failure;
    nf_error_set(error, stream->greeted ? NETFOLD_ERR_PEER : NETFOLD_ERR_NETWORK, "%s",
                 failure ? strerror(failure) : "the connection ended");
    return -1;
}

/* Parses the first `length` bytes. The greeting yields no message. */
static bool take_line(struct nf_stream *stream, size_t length, json_t **message,
                      struct nf_error *error)
{
    json_t *parsed = json_loadb(stream->plain_in.data, length, 0, NULL);
    uint32_t version = 0;

    discard(&stream->plain_in, length + 1);
    stream->searched = 0;
    if (stream->greeted && json_is_object(parsed)) {
        *(json_object_get(parsed, NF_ATTACHMENT) ? &stream->awaiting : message) = parsed;
        return true;
    }
    bool greeting =
        !stream->greeted && nf_message_number(parsed, "netfold", 0, UINT32_MAX, &version);
    json_decref(parsed);
    if (!greeting)
        return nf_fail_message(error);
    if (version != NF_PROTOCOL_VERSION)
        return nf_fail(error, NETFOLD_ERR_VERSION,
                       "it speaks protocol version %u, and this side version %d", version,
                       NF_PROTOCOL_VERSION);
    stream->greeted = true;
    return true;
}

static bool check_length(const struct nf_stream *stream, size_t size, struct nf_error *error)
{
    return size <= stream->line_max ||
           nf_fail(error, NETFOLD_ERR_NETWORK, "it sent a message of over %zu bytes",
                   stream->line_max);
}

/* These two return 1 on progress, 0 if the socket is empty, or -1. */
static int seek_line(struct nf_stream *stream, json_t **message, struct nf_error *error)
{
    const struct nf_bytes *in = &stream->plain_in;
    size_t fresh = in->size - stream->searched;
    const char *end = fresh > 0 ? memchr(in->data + stream->searched, '\n', fresh) : NULL;

    stream->searched = end ? (size_t)(end - in->data) : in->size;
    if (!check_length(stream, stream->searched, error))
        return -1;
    if (!end)
        return fill(stream, error);
    return take_line(stream, stream->searched, message, error) ? 1 : -1;
}

static int seek_attachment(struct nf_stream *stream, json_t **message, struct nf_error *error)
{
    struct nf_bytes *in = &stream->plain_in;
    uint32_t size = 0;

    if (!nf_message_number(stream->awaiting, NF_ATTACHMENT, 1, UINT32_MAX, &size)) {
        (void)nf_fail_message(error);
        return -1;
    }
    if (!check_length(stream, size, error))
        return -1;
    if (in->size < size)
        return fill(stream, error);
    if (json_object_set_new(stream->awaiting, NF_ATTACHMENT,
                            json_stringn_nocheck(in->data, size)) != 0) {
        stream->broken = true;
        return 1;
    }
    discard(in, size);
    *message = stream->awaiting;
    stream->awaiting = NULL;
    return 1;
}

bool nf_stream_get(struct nf_stream *stream, json_t **message, struct nf_error *error)
{
    int progress = 1;

    for (*message = NULL; !*message && progress > 0;) {
        if (stream->broken)
            return nf_fail(error, NETFOLD_ERR_SYSTEM, "no memory for its control messages");
        progress = (stream->awaiting ? seek_attachment : seek_line)(stream, message, error);
    }
    return progress >= 0;
}
