/* Frames over one TCP socket, inside TLS. Nothing here blocks.
 *
 * Each side's first line states its protocol version. A frame is the line "CHANNEL SIZE TEXT", and
 * then a blob of SIZE bytes. TEXT is a control message, and an empty one ends the channel. */
#ifndef NF_CHANNEL_CONNECTION_H
#define NF_CHANNEL_CONNECTION_H

#include "channel/tls.h"
#include "session/message.h"

/* The limits on a line, and again on a blob. */
#define NF_REQUEST_MAX (64 * NF_KIB) /* To a server, unless it allows more. */
#define NF_MESSAGE_MAX (8 * NF_MIB)  /* Any other. The largest job's peer table fits. */

struct nf_bytes {
    char *data;
    size_t size;
    size_t capacity;
};

struct nf_connection {
    int fd;
    struct nf_tls tls;
    size_t size_max;
    struct nf_bytes plain_out; /* Frames that have yet to be encrypted. */
    struct nf_bytes plain_in;
    size_t taken;     /* The bytes of plain_in that have been handed out. */
    size_t searched;  /* The bytes after those that are known to hold no line end. */
    bool greeted;     /* The peer's version has arrived. */
    bool broken;      /* A frame could not be queued. */
    uint32_t culprit; /* The channel of the first such frame, or 0. */
    int failure;      /* The errno of the first failed read or write. */
};

struct nf_frame {
    uint32_t channel;           /* Never 0. */
    struct nf_message *message; /* For nf_message_free(). NULL if the channel has ended. */
    struct nf_error error;      /* If it is set, the channel's message was malformed. */
};

/* Takes the socket. Close the connection even if this fails, which it does only without memory. */
bool nf_connection_init(struct nf_connection *connection, int fd, SSL_CTX *context,
                        const struct nf_keyring *ring, bool server);
void nf_connection_close(struct nf_connection *connection);

/* Queues a message, or with NULL the channel's end. A failure shows when reading. */
void nf_connection_put(struct nf_connection *connection, uint32_t channel,
                       const struct nf_message *message);

/* Writes what the socket takes. Returns whether more is waiting for it. */
bool nf_connection_flush(struct nf_connection *connection);

/* The bytes of frames that it has yet to send, or to hand out. */
size_t nf_connection_held(const struct nf_connection *connection);

/* Gets the next frame, or sets its channel to 0 if there is none yet. False once the connection
 * has ended. */
bool nf_connection_get(struct nf_connection *connection, struct nf_frame *frame,
                       struct nf_error *error);

#endif
