#include "transport/sounding.h"

#include "base/clock.h"

#define TRIES 4
#define PATIENCE (100 * NF_MILLISECOND)

struct sounding {
    struct nf_receiver receiver;
    struct nf_transports *transport;
    struct nf_route route;
    struct nf_header hello;
    struct nf_echoes echoes;
};

static enum nf_verdict receive(struct nf_receiver *receiver, const struct nf_packet *packet,
                               const struct nf_route *from)
{
    struct sounding *sounding = NF_CONTAINER(receiver, struct sounding, receiver);

    (void)from;
    if (packet->header.kind != NF_ECHO || packet->header.token != sounding->hello.token)
        return NF_STALE;
    nf_echoes_add(&sounding->echoes, packet);
    return NF_ACCEPTED;
}

static bool comes_back(struct sounding *sounding, uint32_t block)
{
    static const char zeros[NF_BLOCK_MAX];
    struct nf_transports *transport = sounding->transport;
    struct nf_sink *sink = &transport->sink;

    for (int i = 0; i < TRIES && sounding->echoes.block < block; i++) {
        sink->send(sink,
                   &(struct nf_send){&sounding->route, &sounding->hello, zeros, block, 1, false});
        nf_transports_flush(transport);
        for (nf_time end = nf_now() + PATIENCE; nf_now() < end && sounding->echoes.block < block;)
            nf_transports_poll(transport, nf_poller_wait(&transport->poller, end),
                               &sounding->receiver);
    }
    return sounding->echoes.block >= block;
}

uint32_t nf_sound(struct nf_transports *transport, struct nf_address remote, uint64_t token,
                  uint32_t ceiling)
{
    struct sounding sounding = {
        {receive}, transport, {remote}, {token, .version = NF_PROTOCOL_VERSION, .kind = NF_HELLO}};

    if (comes_back(&sounding, ceiling) || !comes_back(&sounding, NF_BLOCK_MIN))
        return sounding.echoes.block;
    while (sounding.echoes.block + NF_BLOCK_ALIGN < ceiling) {
        uint32_t middle = (sounding.echoes.block + ceiling) / 2 / NF_BLOCK_ALIGN * NF_BLOCK_ALIGN;

        if (!comes_back(&sounding, middle))
            ceiling = middle;
    }
    return sounding.echoes.block;
}
