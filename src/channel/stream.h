/* Messages over one TCP socket: JSON, a line each, inside TLS. Each side's first line states its
 * protocol version. A line gives only the size of an attachment, which follows it. Nothing here
 * blocks. */
#ifndef NF_CHANNEL_STREAM_H
#define NF_CHANNEL_STREAM_H

#include "channel/message.h"
#include "channel/tls.h"

#define NF_REQUEST_MAX (64 * NF_KIB) /* a line to a server, unless it allows more */
#define NF_MESSAGE_MAX (8 * NF_MIB)  /* any other: the cards of the largest job fit */

struct nf_bytes {
    char *data;
    size_t size;
    size_t capacity;
};

struct nf_stream {
    int fd;
    struct nf_tls tls;
    size_t line_max;
    struct nf_bytes plain_out; /* lines that wait for the handshake */
    struct nf_bytes plain_in;
    size_t searched;  /* bytes of plain_in known to hold no line end */
    json_t *awaiting; /* a message whose attachment has yet to come whole */
    bool greeted;     /* the peer's version has arrived */
    bool broken;      /* a message could not be queued */
    int failure;      /* the errno of the first failed write */
};

/* Takes the socket. Close the stream even if this fails, which it does only without memory. */
bool nf_stream_open(struct nf_stream *stream, int fd, SSL_CTX *context,
                    const struct nf_keyring *ring, bool server);
void nf_stream_close(struct nf_stream *stream);

/* Queues a message. NULL stands for one that could not be built, and breaks the stream. */
void nf_stream_put(struct nf_stream *stream, const json_t *message);

/* Adds a message to `bytes`, as it travels. False without memory. */
bool nf_stream_write_out(const json_t *message, struct nf_bytes *bytes);

/* Queues a last message that is written out already. */
void nf_stream_put_bytes(struct nf_stream *stream, const struct nf_bytes *bytes);

/* Writes what the socket takes. Returns whether more is waiting for it. */
bool nf_stream_flush(struct nf_stream *stream);

/* Sets `*message` to the next one, or to NULL if there is none yet. False once the stream ends. */
bool nf_stream_get(struct nf_stream *stream, json_t **message, struct nf_error *error);

#endif
