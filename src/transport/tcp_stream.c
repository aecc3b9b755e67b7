#include "transport/tcp_stream.h"

#include "net/socket.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>

#define CHUNK_SIZE (60 * NF_KIB) /* A daemon maps each allocation of 64 KiB by itself. */
#define SPARE_MAX 64
#define CHUNKS_IN_WRITE 16

/* Whole frames, of which the bytes from `start` up to `end` are unsent. */
struct nf_tcp_chunk {
    STAILQ_ENTRY(nf_tcp_chunk) link;
    size_t start;
    size_t end;
    char bytes[CHUNK_SIZE];
};

struct prefix {
    uint16_t size;
    uint16_t complement;
};

_Static_assert(sizeof(struct prefix) == NF_FRAME_PREFIX, "the prefix has no padding");

static bool would_block(void)
{
    return errno == EAGAIN || errno == EINTR;
}

/* ---- Chunks ---- */

static struct nf_tcp_chunk *pop(struct nf_tcp_chunks *chunks)
{
    struct nf_tcp_chunk *chunk = STAILQ_FIRST(chunks);

    if (chunk)
        STAILQ_REMOVE_HEAD(chunks, link);
    return chunk;
}

struct nf_tcp_buffers *nf_tcp_buffers_create(void)
{
    struct nf_tcp_buffers *buffers = calloc(1, sizeof *buffers);

    if (buffers)
        STAILQ_INIT(&buffers->spare);
    return buffers;
}

void nf_tcp_buffers_destroy(struct nf_tcp_buffers *buffers)
{
    for (struct nf_tcp_chunk *chunk; buffers && (chunk = pop(&buffers->spare));)
        free(chunk);
    free(buffers);
}

static struct nf_tcp_chunk *take_chunk(struct nf_tcp_buffers *buffers)
{
    struct nf_tcp_chunk *chunk = pop(&buffers->spare);

    buffers->spare_count -= chunk != NULL;
    chunk = chunk ? chunk : malloc(sizeof *chunk);
    if (chunk)
        chunk->start = chunk->end = 0;
    return chunk;
}

static void return_chunk(struct nf_tcp_buffers *buffers, struct nf_tcp_chunk *chunk)
{
    if (buffers->spare_count == SPARE_MAX) {
        free(chunk);
        return;
    }
    STAILQ_INSERT_HEAD(&buffers->spare, chunk, link);
    buffers->spare_count++;
}

/* ---- Writing ---- */

/* Adds so many bytes to the backlog, for the caller to fill. Returns NULL without memory. */
static char *extend(struct nf_tcp_stream *stream, size_t size)
{
    struct nf_tcp_chunk *chunk =
        STAILQ_EMPTY(&stream->output)
            ? NULL
            : NF_CONTAINER(stream->output.stqh_last, struct nf_tcp_chunk, link.stqe_next);

    if (!chunk || chunk->end + size > CHUNK_SIZE) {
        chunk = take_chunk(stream->buffers);
        if (!chunk)
            return NULL;
        STAILQ_INSERT_TAIL(&stream->output, chunk, link);
    }
    chunk->end += size;
    stream->backlog += size;
    return chunk->bytes + chunk->end - size;
}

static void consume(struct nf_tcp_stream *stream, size_t size)
{
    stream->backlog -= size;
    while (size > 0) {
        struct nf_tcp_chunk *chunk = STAILQ_FIRST(&stream->output);
        size_t part = nf_min(size, chunk->end - chunk->start);

        chunk->start += part;
        size -= part;
        if (chunk->start == chunk->end)
            return_chunk(stream->buffers, pop(&stream->output));
    }
}

bool nf_tcp_stream_put_preface(struct nf_tcp_stream *stream, const struct nf_preface *preface)
{
    char *place = extend(stream, sizeof *preface);

    if (place)
        memcpy(place, preface, sizeof *preface);
    return place != NULL;
}

bool nf_tcp_stream_put_packet(struct nf_tcp_stream *stream, const struct nf_send *send)
{
    uint16_t size = (uint16_t)(NF_HEADER_SIZE + send->length);
    struct prefix prefix = {size, (uint16_t)~size};
    char *frame = extend(stream, sizeof prefix + size);

    if (!frame)
        return false;
    memcpy(frame, &prefix, sizeof prefix);
    memcpy(frame + sizeof prefix, send->header, NF_HEADER_SIZE);
    if (send->length > 0)
        memcpy(frame + sizeof prefix + NF_HEADER_SIZE, send->payload, send->length);
    return true;
}

/* Returns how many bytes the parts have. */
static size_t gather(const struct nf_tcp_stream *stream, struct msghdr *message)
{
    size_t size = 0;

    for (struct nf_tcp_chunk *chunk = STAILQ_FIRST(&stream->output);
         chunk && message->msg_iovlen < CHUNKS_IN_WRITE; chunk = STAILQ_NEXT(chunk, link)) {
        message->msg_iov[message->msg_iovlen++] =
            (struct iovec){chunk->bytes + chunk->start, chunk->end - chunk->start};
        size += chunk->end - chunk->start;
    }
    return size;
}

/* A socket that is still connecting takes nothing, like a full one. */
bool nf_tcp_stream_write(struct nf_tcp_stream *stream)
{
    for (bool has_room = true; has_room && stream->backlog > 0;) {
        struct iovec parts[CHUNKS_IN_WRITE];
        struct msghdr message = {.msg_iov = parts};
        size_t offered = gather(stream, &message);
        ssize_t sent = sendmsg(stream->fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT);

        if (sent < 0)
            return would_block();
        consume(stream, (size_t)sent);
        has_room = (size_t)sent == offered;
    }
    return true;
}

/* ---- Reading ---- */

static bool is_sound(struct prefix prefix)
{
    return (prefix.size ^ prefix.complement) == UINT16_MAX && prefix.size >= NF_HEADER_SIZE &&
           prefix.size <= NF_FRAME_MAX - NF_FRAME_PREFIX;
}

static enum nf_stream_state take_frames(struct nf_tcp_stream *stream, const char *bytes,
                                        size_t left, nf_frame_fn take, void *context)
{
    struct prefix prefix;

    while (left >= sizeof prefix) {
        memcpy(&prefix, bytes, sizeof prefix);
        if (!is_sound(prefix))
            return NF_STREAM_GARBLED;
        if (left < sizeof prefix + prefix.size)
            break;
        if (!take(context, bytes + sizeof prefix, prefix.size))
            return NF_STREAM_ENDED;
        bytes += sizeof prefix + prefix.size;
        left -= sizeof prefix + prefix.size;
    }
    memcpy(stream->partial, bytes, left);
    stream->partial_size = left;
    return NF_STREAM_OPEN;
}

enum nf_stream_state nf_tcp_stream_read(struct nf_tcp_stream *stream, nf_frame_fn take,
                                        void *context)
{
    char *input = stream->buffers->input;
    size_t held = stream->partial_size;
    ssize_t size =
        recv(stream->fd, input + held, sizeof stream->buffers->input - held, MSG_DONTWAIT);

    if (size <= 0)
        return size < 0 && would_block() ? NF_STREAM_OPEN : NF_STREAM_ENDED;
    memcpy(input, stream->partial, held);
    return take_frames(stream, input, held + (size_t)size, take, context);
}

/* ---- Its life ---- */

void nf_tcp_stream_open(struct nf_tcp_stream *stream, int fd, struct nf_tcp_buffers *buffers)
{
    stream->fd = fd;
    stream->buffers = buffers;
    stream->backlog = stream->partial_size = 0;
    STAILQ_INIT(&stream->output);
}

void nf_tcp_stream_close(struct nf_tcp_stream *stream)
{
    nf_close(&stream->fd);
    consume(stream, stream->backlog);
}
