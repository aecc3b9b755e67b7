/* A loop's channels, for code that does no I/O. */
#ifndef NF_CHANNEL_DIALER_H
#define NF_CHANNEL_DIALER_H

#include "channel/loop.h"

struct nf_dialer {
    struct nf_channel_io io;
    struct nf_loop *loop;
    const struct nf_key *key;
    struct nf_ports ports;
    struct nf_handler *handler; /* It gets the events of the channels that are dialled. */
};

struct nf_dialer nf_dialer_make(struct nf_loop *loop, const struct nf_key *key,
                                struct nf_ports ports, struct nf_handler *handler);

/* The key of a rank's control port. It is secret if the user's key is, or the peer info. */
bool nf_port_key(const struct nf_key *key, const uint8_t secret[NF_PEER_SECRET_SIZE],
                 struct nf_key *port_key, struct nf_error *error);

#endif
