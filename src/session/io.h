/* Control channels, as code without I/O sees them. A channel carries messages in order, until it
 * closes. The driver supplies them: TLS connections, or a simulated network. */
#ifndef NF_SESSION_IO_H
#define NF_SESSION_IO_H

#include "session/message.h"

#define NF_BEATS_IN_TIMEOUT 8

struct nf_channel;
struct nf_peer_info;

struct nf_dial {
    struct nf_address address;
    /* The secret in a rank's peer info, from which its port's key follows. NULL for a server. */
    const uint8_t *secret;
    nf_time timeout;                 /* For the handshake. */
    bool exclusive;                  /* The channel shares its connection with no other. */
    const struct nf_peer_info *peer; /* The rank, for session/peer_dialer.h. */
};

/* None of these gives rise to an event before it has returned. */
struct nf_channel_io {
    /* Messages may be sent at once. Returns NULL if the attempt cannot even begin. */
    struct nf_channel *(*dial)(struct nf_channel_io *io, const struct nf_dial *dial,
                               struct nf_error *error);
    /* A failure shows later, as the channel's end. */
    void (*send)(struct nf_channel_io *io, struct nf_channel *channel,
                 const struct nf_message *message);
    /* No event follows. What was sent is still delivered if the channel was ready. If it is
     * `stalled`, no later dial shares its connection. */
    void (*close)(struct nf_channel_io *io, struct nf_channel *channel, bool stalled);
};

struct nf_channel_event {
    enum {
        NF_CHANNEL_READY, /* The peer of a dialled channel has shown its key and its version. */
        NF_CHANNEL_MESSAGE,
        NF_CHANNEL_CLOSED, /* The channel is gone after this. */
    } kind;
    struct nf_channel *channel;
    const struct nf_message *message; /* Borrowed. */
    /* Why it closed: NETFOLD_ERR_NETWORK if it never came up, NETFOLD_ERR_PEER if it broke, and
     * another status for a cause that trying again will not mend. */
    struct nf_error why;
    bool refused;    /* The peer's host says that nothing listens on that port. */
    bool was_reset;  /* The peer may live, and not know until it next sends. */
    bool was_closed; /* The peer has closed the channel, or its process has ended. */
};

/* Closes a channel that may be NULL, and forgets it. */
static inline void nf_io_close(struct nf_channel_io *io, struct nf_channel **channel, bool stalled)
{
    if (*channel)
        io->close(io, *channel, stalled);
    *channel = NULL;
}

/* Sends the reason, and closes the channel. */
static inline void nf_io_refuse(struct nf_channel_io *io, struct nf_channel *channel,
                                const struct nf_error *error)
{
    io->send(io, channel, NF_MESSAGE(REFUSAL, .refusal = {*error}));
    io->close(io, channel, false);
}

/* A peer or a daemon has let its time run out. */
#define NF_NO_ANSWER ((struct nf_error){NETFOLD_ERR_NETWORK, "it does not answer"})

static inline bool nf_error_is_transient(const struct nf_error *error)
{
    return error->status == NETFOLD_ERR_NETWORK || error->status == NETFOLD_ERR_PEER;
}

/* How long to try a way that may be closed, given how long a peer may be silent. */
static inline nf_time nf_connect_timeout(nf_time timeout)
{
    return nf_min(timeout, nf_max(10 * NF_SECOND, timeout / 3));
}

#endif
