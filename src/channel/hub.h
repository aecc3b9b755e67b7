/* Control channels, and the one loop that serves them. A hub belongs to one thread at a time. */
#ifndef NF_CHANNEL_HUB_H
#define NF_CHANNEL_HUB_H

#include "base/numbers.h"
#include "channel/key.h"
#include "channel/message.h"
#include "net/socket.h"

struct nf_hub;
struct nf_channel;
struct nf_listener;

/* Embedded in whoever owns a channel. Both are called only from nf_hub_run(). */
struct nf_handler {
    /* The message is borrowed. */
    void (*message)(struct nf_handler *handler, struct nf_channel *channel, json_t *message);
    /* The channel ended or never came up, and is gone after this. Not after nf_channel_close(). */
    void (*closed)(struct nf_handler *handler, struct nf_channel *channel,
                   const struct nf_error *why);
};

/* Local ports come from `ports`. */
struct nf_hub *nf_hub_create(struct nf_ports ports, struct nf_error *error);

/* Ends all channels and listeners, and calls no handler. */
void nf_hub_destroy(struct nf_hub *hub);

/* In a forked child: closes its copies of the sockets, and leaves the parent's alone. */
void nf_hub_disown(struct nf_hub *hub);

/* Readable when nf_hub_run() has work. */
int nf_hub_fd(const struct nf_hub *hub);

/* Does what can be done without waiting. */
void nf_hub_run(struct nf_hub *hub);

/* When nf_hub_run() is due even if nothing is readable, by nf_now(). */
nf_time nf_hub_deadline(const struct nf_hub *hub);

/* Binds and fills in the port. Connections wait in the kernel until nf_listener_serve(). */
struct nf_listener *nf_hub_listen(struct nf_hub *hub, struct nf_address *address,
                                  struct nf_error *error);

/* Another listener on the same socket, for another hub. The port stays open until both close. */
struct nf_listener *nf_hub_share_listener(struct nf_hub *hub, const struct nf_listener *original,
                                          struct nf_error *error);

/* Leaves connections in the kernel until nf_listener_resume(). */
void nf_listener_pause(struct nf_listener *listener);
void nf_listener_resume(struct nf_listener *listener);

/* Accepted channels go to `handler`. One that no handler adopts is dropped after a while, and
 * sooner if it has not shown a key and descriptors run out. */
void nf_listener_serve(struct nf_listener *listener, const struct nf_keyring *ring,
                       struct nf_handler *handler);

/* Also closes its channels that nobody has adopted. NULL is allowed. */
void nf_listener_close(struct nf_listener *listener);

/* Messages may be sent at once. The peer has `patience` to complete the handshake. */
struct nf_channel *nf_hub_connect(struct nf_hub *hub, struct nf_address address,
                                  const struct nf_key *key, nf_time patience,
                                  struct nf_handler *handler, struct nf_error *error);

/* Gives a channel a new owner, for as long as that wants it. */
void nf_channel_adopt(struct nf_channel *channel, struct nf_handler *handler);

/* Lets an accepted channel's peer send the longest messages. */
void nf_channel_trust(struct nf_channel *channel);

/* Takes the reference. A failure shows later, as the channel's end. */
void nf_channel_send(struct nf_channel *channel, json_t *message);

/* Gives the channel up. The hub still delivers what was sent. NULL is allowed. */
void nf_channel_close(struct nf_channel *channel);

/* Sends one last message to each that is not NULL, and closes it. Takes the reference. */
void nf_channels_dismiss(struct nf_channel **channels, size_t count, json_t *message);

/* Sends an error as the last message, and closes. */
void nf_channel_refuse(struct nf_channel *channel, const struct nf_error *error);

/* Whether the peer has shown the key and its version. */
bool nf_channel_ready(const struct nf_channel *channel);

/* Whether bytes have come that a busy hub has yet to read. */
bool nf_channel_has_input(const struct nf_channel *channel);

const struct nf_address *nf_channel_peer(const struct nf_channel *channel);

/* The name of the key that a peer has shown. */
const char *nf_channel_key(const struct nf_channel *channel);

#endif
