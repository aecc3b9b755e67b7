#include "transport/transport.h"

#include <stdlib.h>

bool nf_transport_open(struct nf_transport *transport, struct nf_error *error)
{
    transport->count = 0;
    transport->rx_queue = nf_rx_queue_create();
    transport->tx_queue = nf_tx_queue_create(transport->sockets);
    if (!nf_poller_open(&transport->poller, error))
        return false;
    return (transport->rx_queue && transport->tx_queue) || nf_fail_memory(error);
}

void nf_transport_close(struct nf_transport *transport)
{
    while (transport->count > 0)
        nf_close(&transport->sockets[--transport->count].fd);
    nf_poller_close(&transport->poller);
    free(transport->rx_queue);
    free(transport->tx_queue);
}

struct nf_udp_socket *nf_transport_add(struct nf_transport *transport, enum nf_socket_use use,
                                       struct nf_address address, struct nf_ports ports,
                                       struct nf_udp_options options, struct nf_error *error)
{
    uint32_t index = 0;

    while (index < transport->count && transport->sockets[index].fd >= 0)
        index++;
    if (index == NF_SOCKETS_MAX) {
        nf_error_set(error, NETFOLD_ERR_SYSTEM, "a thread has all its %d sockets", NF_SOCKETS_MAX);
        return NULL;
    }
    struct nf_udp_socket *udp = &transport->sockets[index];
    if (!nf_udp_socket_open(udp, use, address, ports, options, error))
        return NULL;
    transport->count += index == transport->count;
    if (nf_poller_add(&transport->poller, udp->fd, index % NF_SOCKET_SLOTS, error))
        return udp;
    nf_transport_remove(transport, index);
    return NULL;
}

void nf_transport_remove(struct nf_transport *transport, uint32_t index)
{
    nf_close(&transport->sockets[index].fd);
    while (transport->count > 0 && transport->sockets[transport->count - 1].fd < 0)
        transport->count--;
}

void nf_transport_read(struct nf_transport *transport, uint64_t ready, struct nf_receiver *receiver)
{
    for (ready &= (UINT64_C(1) << NF_SOCKET_SLOTS) - 1; ready; ready &= ready - 1) {
        for (uint32_t index = (uint32_t)__builtin_ctzll(ready); index < transport->count;
             index += NF_SOCKET_SLOTS) {
            if (transport->sockets[index].fd >= 0)
                nf_rx_queue_read(transport->rx_queue, &transport->sockets[index], index, receiver);
        }
    }
}
