/* Packets on one TCP socket. Each travels as a frame: its size in 16 bits, the complement of that,
 * and its bytes. Without the complement, a damaged size could leave the reader waiting for bytes
 * that never come. Nothing here blocks. */
#ifndef NF_TRANSPORT_TCP_STREAM_H
#define NF_TRANSPORT_TCP_STREAM_H

#include "proto/sink.h"

#include <sys/queue.h>

#define NF_FRAME_PREFIX 4
#define NF_FRAME_MAX (NF_FRAME_PREFIX + NF_OVERHEAD + NF_BLOCK_MAX)

STAILQ_HEAD(nf_tcp_chunks, nf_tcp_chunk);

/* What one thread's streams share, so that an idle stream holds no buffer. */
struct nf_tcp_buffers {
    struct nf_tcp_chunks spare;
    uint32_t spare_count;
    char input[128 * NF_KIB];
};

struct nf_tcp_stream {
    int fd; /* -1 if it is closed. */
    struct nf_tcp_buffers *buffers;
    struct nf_tcp_chunks output;
    size_t backlog; /* The bytes in `output`, which the socket has yet to take. */
    size_t partial_size;
    char partial[NF_FRAME_MAX]; /* The start of a frame whose end has not come. */
};

enum nf_stream_state {
    NF_STREAM_OPEN,
    NF_STREAM_ENDED,
    NF_STREAM_GARBLED, /* Its bytes are not frames. */
};

/* Returns false to read no further. The datagram is valid only during the call. */
typedef bool (*nf_frame_fn)(void *context, const char *datagram, size_t size);

/* Returns NULL without memory. */
struct nf_tcp_buffers *nf_tcp_buffers_create(void);
void nf_tcp_buffers_destroy(struct nf_tcp_buffers *buffers);

/* Takes the socket. The stream must not move. */
void nf_tcp_stream_open(struct nf_tcp_stream *stream, int fd, struct nf_tcp_buffers *buffers);

/* Drops the backlog. A second call does nothing. */
void nf_tcp_stream_close(struct nf_tcp_stream *stream);

/* Both add to the backlog. Without memory they add nothing, and return false. */
bool nf_tcp_stream_put_preface(struct nf_tcp_stream *stream, const struct nf_preface *preface);
bool nf_tcp_stream_put_packet(struct nf_tcp_stream *stream, const struct nf_send *send);

/* Writes as much of the backlog as the socket takes. Returns false if the connection has broken. */
bool nf_tcp_stream_write(struct nf_tcp_stream *stream);

/* Reads the socket once, and passes on each whole frame. */
enum nf_stream_state nf_tcp_stream_read(struct nf_tcp_stream *stream, nf_frame_fn take,
                                        void *context);

#endif
