/* Messages on a connection. Each has a header on the control socket, which the caller's thread
 * serves. A small message follows its header there, and so waits for no other thread. A large one
 * is striped over the streams, in as many chunks as its header says. Headers and chunks
 * travel in records, which are checked before they are used. */
#include "net.h"

#include "base/clock.h"
#include "log.h"
#include "net_connection.h"
#include "net_records.h"
#include "net_stream.h"
#include "net_stripes.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define CHUNK_SIZE (64 * NF_KIB) /* No message has more chunks than it needs of this size. */
#define INLINE_MAX (32 * NF_KIB)
#define LONE_INLINE_MAX (128 * NF_KIB) /* With nothing else in flight, latency matters most. */
#define CHECK_INTERVAL (NF_SECOND / 2)

enum {
    HEADER,
    PAYLOAD
};

/* In network byte order. */
struct header {
    uint32_t size;
    uint32_t chunks; /* With 0, the payload follows on the control socket. */
};

struct request {
    struct connection *connection; /* NULL while the request is free. */
    char *data;
    size_t size; /* The buffer's, and the message's once its header has arrived. */
    struct header header;
    bool has_header;
    struct iovec rest[2];            /* What the control socket has yet to move. */
    struct nf_completion completion; /* The part on the control socket counts as one chunk. */
};

struct connection {
    pthread_mutex_t lock; /* NCCL deregisters on another thread than it sends on. */
    struct nf_net_settings settings;
    struct nf_address peer;
    struct nf_tcp control;
    struct nf_records *records; /* The control socket's. */
    struct nf_net_stream *streams[NF_NET_STREAMS_MAX];
    unsigned next_stream;
    int control_failure; /* An errno, which fails every request from `current` on. */
    bool closed;
    nf_time next_check;
    unsigned outstanding;
    unsigned posted;  /* Requests so far. */
    unsigned current; /* The number of the request that the control socket is at. */
    struct request requests[NCCL_REQUESTS_MAX];
};

struct region {
    uintptr_t start;
    size_t size;
};

/* ---- Opening and closing ---- */

/* No buffer is touched after this, and the peer's pending requests fail. */
static void close_sockets(struct connection *connection)
{
    for (unsigned i = 0; i < connection->settings.streams; i++) {
        nf_net_stream_close(connection->streams[i]);
        connection->streams[i] = NULL;
    }
    nf_tcp_close(&connection->control);
    connection->closed = true;
}

nccl_result nf_net_close(void *connection)
{
    struct connection *self = connection;

    if (self) {
        close_sockets(self);
        nf_records_destroy(self->records);
        pthread_mutex_destroy(&self->lock);
        free(self);
    }
    return NCCL_SUCCESS;
}

static bool take_sockets(struct connection *connection, struct nf_tcp *sockets,
                         const uint8_t *secret, struct nf_error *error)
{
    const struct nf_net_settings *settings = &connection->settings;
    unsigned first = nf_workers_choose(settings->threads);

    connection->control = sockets[0];
    sockets[0].fd = -1;
    connection->records = nf_records_create(secret, 0, error);
    if (!connection->records)
        return false;
    for (unsigned i = 0; i < settings->streams; i++) {
        connection->streams[i] = nf_net_stream_open(&sockets[1 + i], secret, 1 + i,
                                                    first + i % settings->threads, error);
        if (!connection->streams[i])
            return false;
    }
    return true;
}

nccl_result nf_net_connection_open(struct nf_tcp *sockets, const struct nf_net_settings *settings,
                                   const uint8_t *secret, const struct nf_address *peer,
                                   void **connection)
{
    struct connection *self = malloc(sizeof *self);
    struct nf_error error;

    if (self)
        *self = (struct connection){PTHREAD_MUTEX_INITIALIZER, *settings, *peer};
    if (self ? take_sockets(self, sockets, secret, &error) : nf_fail_memory(&error)) {
        *connection = self;
        return NCCL_SUCCESS;
    }
    for (unsigned i = 0; i <= settings->streams; i++)
        nf_tcp_close(&sockets[i]);
    nf_net_close(self);
    return nf_nccl_warn(NCCL_SYSTEM_ERROR, "%s", error.message);
}

/* ---- Moving messages ---- */

static void stripe(struct connection *connection, struct request *request, size_t chunks)
{
    unsigned streams = connection->settings.streams;

    request->completion.pending += (unsigned)chunks;
    for (size_t i = 0, start = 0; i < chunks; i++) {
        size_t size = nf_stripe_size(request->size - start, chunks - i);

        nf_net_stream_push(connection->streams[connection->next_stream],
                           (struct iovec){request->data + start, size}, &request->completion);
        connection->next_stream = (connection->next_stream + 1) % streams;
        start += size;
    }
}

/* Directs the payload as the header says. Returns 0 or an errno. */
static int apply_header(struct connection *connection, struct request *request)
{
    size_t size = ntohl(request->header.size);
    size_t chunks = ntohl(request->header.chunks);

    if (size > request->size)
        return EMSGSIZE;
    if (chunks > connection->settings.streams)
        return EPROTO;
    request->size = size;
    request->has_header = true;
    if (chunks > 0)
        stripe(connection, request, chunks);
    else
        request->rest[PAYLOAD] = (struct iovec){request->data, size};
    return 0;
}

static int move_inline(struct connection *connection, struct request *request)
{
    struct nf_records *records = connection->records;
    int status =
        nf_records_transfer(records, &connection->control, request->rest, NF_LENGTH(request->rest));

    if (status != 0 || request->has_header)
        return status;
    status = apply_header(connection, request);
    return status ? status
                  : nf_records_transfer(records, &connection->control, &request->rest[PAYLOAD], 1);
}

/* A failure spares the earlier requests: a peer may close as soon as it has sent them. */
static void serve_control(struct connection *connection)
{
    while (!connection->closed && connection->current != connection->posted) {
        struct request *request = &connection->requests[connection->current % NCCL_REQUESTS_MAX];
        int status = connection->control_failure ? connection->control_failure
                                                 : move_inline(connection, request);

        if (status == EAGAIN)
            return;
        connection->control_failure = status;
        connection->current++;
        if (status)
            request->completion.failure = status;
        else
            request->completion.pending--;
    }
}

/* The messages in flight share the streams, because fewer and larger chunks cost less. */
static uint32_t count_chunks(const struct connection *connection, size_t size)
{
    uint64_t share = nf_divide_up(connection->settings.streams, connection->outstanding + 1);

    if (size <= (connection->outstanding == 0 ? LONE_INLINE_MAX : INLINE_MAX))
        return 0;
    return (uint32_t)nf_min(nf_divide_up(size, CHUNK_SIZE), share);
}

/* Returns NULL if no request is free. On a closed connection, the request fails when it is
 * tested. */
static struct request *post(struct connection *connection, void *data, size_t size)
{
    pthread_mutex_lock(&connection->lock);
    struct request *request = &connection->requests[connection->posted % NCCL_REQUESTS_MAX];
    if (request->connection) {
        request = NULL;
    } else {
        *request = (struct request){connection, data, size, .completion = {.pending = 1}};
        request->rest[HEADER] = (struct iovec){&request->header, sizeof request->header};
        if (connection->control.sends && !connection->closed) {
            request->header =
                (struct header){htonl((uint32_t)size), htonl(count_chunks(connection, size))};
            apply_header(connection, request);
        }
        connection->posted++;
        connection->outstanding++;
        if (connection->control.sends)
            serve_control(connection);
    }
    pthread_mutex_unlock(&connection->lock);
    return request;
}

nccl_result nf_net_send(void *sender, void *data, size_t size, void **request)
{
    *request = NULL;
    if (size > INT_MAX)
        return nf_nccl_warn(NCCL_INVALID_ARGUMENT, "a message has at most %d bytes, not %zu",
                            INT_MAX, size);
    *request = post(sender, data, size);
    return NCCL_SUCCESS;
}

nccl_result nf_net_receive(void *receiver, void *data, size_t size, void **request)
{
    *request = post(receiver, data, size);
    return NCCL_SUCCESS;
}

/* ---- Completing them ---- */

/* Returns 0 or an errno. A receiver needs no check, because keepalive fails its sockets. */
static int check_receiver(struct connection *connection)
{
    uint32_t timeout = connection->settings.timeout;
    nf_time now = nf_now();

    if (now < connection->next_check)
        return 0;
    connection->next_check = now + CHECK_INTERVAL;
    int status = nf_tcp_check(&connection->control, now, timeout);
    for (unsigned i = 0; i < connection->settings.streams && status == 0; i++)
        status = nf_net_stream_check(connection->streams[i], now, timeout);
    return status;
}

/* The caller would otherwise spin, perhaps on the very core that a worker waits for. */
static void help_workers(struct connection *connection, const struct request *request)
{
    unsigned streams = connection->closed ? 0 : connection->settings.streams;

    for (unsigned i = 0; i < streams && request->completion.pending > 0; i++)
        nf_net_stream_help(connection->streams[i]);
}

/* Returns 0 once it is done, EAGAIN until then, or another errno. */
static int advance(struct connection *connection, struct request *request)
{
    serve_control(connection);
    help_workers(connection, request);
    if (request->completion.pending == 0)
        return 0;
    int failure = request->completion.failure;
    if (!failure && connection->closed)
        failure = ECONNABORTED;
    if (!failure && connection->control.sends)
        failure = check_receiver(connection);
    if (!failure)
        return EAGAIN;
    close_sockets(connection);
    request->completion.failure = failure;
    return request->completion.pending == 0 ? 0 : failure; /* A worker may have finished it. */
}

static const char *describe(int failure)
{
    if (failure == EBADMSG)
        return "its data was damaged or forged on the way";
    return failure == EPIPE ? "it closed the connection" : strerror(failure);
}

static nccl_result report(const struct request *request, int failure)
{
    const struct connection *connection = request->connection;
    struct nf_address_text peer = nf_address_format(&connection->peer);

    if (failure == EMSGSIZE)
        return nf_nccl_warn(NCCL_INVALID_USAGE,
                            "%s sent %u bytes to a buffer of %zu; do all ranks make the same "
                            "calls, with the same settings?",
                            peer.text, ntohl(request->header.size), request->size);
    return nf_nccl_warn(NCCL_REMOTE_ERROR, "cannot %s %s: %s",
                        connection->control.sends ? "send to" : "receive from", peer.text,
                        describe(failure));
}

nccl_result nf_net_test(void *request, int *done, int *size)
{
    struct request *self = request;
    struct connection *connection = self->connection;
    nccl_result result = NCCL_SUCCESS;

    pthread_mutex_lock(&connection->lock);
    int status = advance(connection, self);
    *done = status == 0;
    if (*done) {
        if (size)
            *size = (int)self->size;
        self->connection = NULL;
        connection->outstanding--;
    } else if (status != EAGAIN) {
        result = report(self, status);
    }
    pthread_mutex_unlock(&connection->lock);
    return result;
}

/* ---- Memory ---- */

nccl_result nf_net_register(void *connection, void *data, size_t size, int kind, void **region)
{
    (void)connection;
    if (kind != NCCL_HOST_MEMORY)
        return nf_nccl_warn(NCCL_INVALID_ARGUMENT, "the net takes only host memory");
    struct region *self = malloc(sizeof *self);
    if (!self)
        return nf_nccl_warn(NCCL_SYSTEM_ERROR, "out of memory");
    *self = (struct region){(uintptr_t)data, size};
    *region = self;
    return NCCL_SUCCESS;
}

static bool needs(const struct request *request, const struct region *region)
{
    uintptr_t start = (uintptr_t)request->data;

    return request->completion.pending > 0 && start < region->start + region->size &&
           region->start < start + request->size;
}

/* TCP cannot skip the rest of a message, so taking its buffer away ends the connection. */
nccl_result nf_net_deregister(void *connection, void *region)
{
    struct connection *self = connection;

    if (!region)
        return NCCL_SUCCESS;
    pthread_mutex_lock(&self->lock);
    for (unsigned i = 0; i < NCCL_REQUESTS_MAX && !self->closed; i++)
        if (needs(&self->requests[i], region))
            close_sockets(self);
    pthread_mutex_unlock(&self->lock);
    free(region);
    return NCCL_SUCCESS;
}
