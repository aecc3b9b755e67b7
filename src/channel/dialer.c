#include "channel/dialer.h"

bool nf_port_key(const struct nf_key *key, const uint8_t secret[NF_PEER_SECRET_SIZE],
                 struct nf_key *port_key, struct nf_error *error)
{
    *port_key = (struct nf_key){.name = "job"};
    return nf_key_derive(key, secret, NF_PEER_SECRET_SIZE, port_key->secret, error);
}

static struct nf_channel *dial_channel(struct nf_channel_io *io, const struct nf_dial *dial,
                                       struct nf_error *error)
{
    const struct nf_dialer *dialer = NF_CONTAINER(io, struct nf_dialer, io);
    struct nf_key key = *dialer->key;

    if (dial->secret && !nf_port_key(dialer->key, dial->secret, &key, error))
        return NULL;
    return nf_loop_dial(dialer->loop, dial, &key, dialer->ports, dialer->handler, error);
}

static void send_message(struct nf_channel_io *io, struct nf_channel *channel,
                         const struct nf_message *message)
{
    (void)io;
    nf_channel_send(channel, message);
}

static void close_channel(struct nf_channel_io *io, struct nf_channel *channel, bool stalled)
{
    (void)io;
    if (stalled)
        nf_channel_mark_stalled(channel);
    nf_channel_close(channel);
}

struct nf_dialer nf_dialer_make(struct nf_loop *loop, const struct nf_key *key,
                                struct nf_ports ports, struct nf_handler *handler)
{
    return (struct nf_dialer){
        {dial_channel, send_message, close_channel}, loop, key, ports, handler};
}
