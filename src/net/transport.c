#include "net/transport.h"

#include <stdlib.h>

bool nf_transport_open(struct nf_transport *transport, struct nf_error *error)
{
    transport->count = 0;
    transport->inbox = nf_inbox_create();
    transport->outbox = nf_outbox_create(transport->sockets);
    if (!nf_poller_open(&transport->poller, error))
        return false;
    return (transport->inbox && transport->outbox) || nf_fail_memory(error);
}

void nf_transport_close(struct nf_transport *transport)
{
    while (transport->count > 0)
        nf_close(&transport->sockets[--transport->count].fd);
    nf_poller_close(&transport->poller);
    free(transport->inbox);
    free(transport->outbox);
}

bool nf_transport_add(struct nf_transport *transport, enum nf_socket_use use,
                      struct nf_address address, struct nf_ports ports,
                      struct nf_udp_options options, struct nf_error *error)
{
    struct nf_udp *udp = &transport->sockets[transport->count];

    return nf_udp_open(udp, use, address, ports, options, error) &&
           nf_poller_add(&transport->poller, udp->fd, transport->count++, error);
}

void nf_transport_read(struct nf_transport *transport, uint64_t ready, struct nf_receiver *receiver)
{
    for (ready &= (UINT64_C(1) << NF_SOCKETS_MAX) - 1; ready; ready &= ready - 1) {
        uint32_t index = (uint32_t)__builtin_ctzll(ready);

        nf_inbox_read(transport->inbox, &transport->sockets[index], index, receiver);
    }
}
