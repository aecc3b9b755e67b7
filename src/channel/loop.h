/* Control channels, and the one loop that serves them. Channels to the same address with the same
 * key share a connection. A loop belongs to one thread at a time. */
#ifndef NF_CHANNEL_LOOP_H
#define NF_CHANNEL_LOOP_H

#include "channel/key.h"
#include "net/socket.h"
#include "session/io.h"

struct nf_loop;
struct nf_listener;

/* Embedded in whoever owns a channel. It is called only from nf_loop_run(). */
struct nf_handler {
    void (*handle)(struct nf_handler *handler, const struct nf_channel_event *event);
};

/* Embedded in whoever owns a listener. They are called only from nf_loop_run(). */
struct nf_acceptor {
    /* Gets a new channel with its first message, and must adopt it or close it. */
    void (*accept)(struct nf_acceptor *acceptor, struct nf_channel *channel,
                   const struct nf_message *message);
    /* A peer has failed its handshake. With a NULL peer, descriptors have run out. */
    void (*fail)(struct nf_acceptor *acceptor, const struct nf_address *peer,
                 const struct nf_error *why);
    /* Gets the socket of a data connection, which has shown no key, and must keep it or close it.
     * NULL if the port takes only channels. */
    void (*take_data)(struct nf_acceptor *acceptor, int fd, const struct nf_preface *preface);
};

struct nf_loop *nf_loop_create(struct nf_error *error);

/* Sends what the sockets take at once, ends all channels and listeners, and calls no handler. */
void nf_loop_destroy(struct nf_loop *loop);

/* In a forked child: closes its copies of the sockets, and leaves the parent's alone. */
void nf_loop_disown(struct nf_loop *loop);

/* It is readable when nf_loop_run() has work. */
int nf_loop_fd(const struct nf_loop *loop);

/* Does what can be done without waiting. */
void nf_loop_run(struct nf_loop *loop);

/* Writes the messages that have been queued, each connection's together. Call it before waiting.
 * Returns when nf_loop_run() is due even if nothing is readable, by nf_now(). */
nf_time nf_loop_flush(struct nf_loop *loop);

/* Binds, and fills in the port. A peer that opens no channel is dropped after a while, and sooner
 * if it has not shown a key and descriptors run out. */
struct nf_listener *nf_loop_listen(struct nf_loop *loop, struct nf_address *address,
                                   struct nf_ports ports, const struct nf_keyring *ring,
                                   struct nf_acceptor *acceptor, struct nf_error *error);

/* The channels that it has accepted stay open. NULL is allowed. */
void nf_listener_close(struct nf_listener *listener);

/* The dial's secret is ignored: `key` is the one to show. The local port comes from `ports`. */
struct nf_channel *nf_loop_dial(struct nf_loop *loop, const struct nf_dial *dial,
                                const struct nf_key *key, struct nf_ports ports,
                                struct nf_handler *handler, struct nf_error *error);

/* Gives a channel an owner, for as long as that wants it. */
void nf_channel_adopt(struct nf_channel *channel, struct nf_handler *handler);

/* Lets an accepted channel's peer send the longest messages. */
void nf_channel_trust(struct nf_channel *channel);

/* What some connections may hold together, in bytes of messages that are on their way. */
struct nf_memory_budget {
    size_t limit;
    size_t used;
};

/* As nf_channel_trust(), and charges the channel's connection to a budget, which must outlast the
 * loop. While that is exceeded, a connection ends if it holds more than a stranger's may. */
void nf_channel_trust_within(struct nf_channel *channel, struct nf_memory_budget *budget);

/* A failure shows later, as the channel's end. */
void nf_channel_send(struct nf_channel *channel, const struct nf_message *message);

/* No event follows. What was sent on a ready channel is still delivered. NULL is allowed. */
void nf_channel_close(struct nf_channel *channel);

/* Sends the reason as the last message, and closes. */
void nf_channel_refuse(struct nf_channel *channel, const struct nf_error *error);

/* Keeps later dials off this channel's connection, which has gone silent. */
void nf_channel_mark_stalled(struct nf_channel *channel);

/* Whether bytes have come that a busy loop has yet to read. */
bool nf_channel_has_input(const struct nf_channel *channel);

const struct nf_address *nf_channel_peer(const struct nf_channel *channel);

/* The name of the key that a peer has shown. */
const char *nf_channel_key(const struct nf_channel *channel);

#endif
