#include "transport/udp.h"

#include "transport/udp_divert.h"

#include <stdlib.h>

static struct nf_udp *udp_of(struct nf_transport *transport)
{
    return NF_CONTAINER(transport, struct nf_udp, transport);
}

struct nf_udp_socket *nf_udp_adopt_socket(struct nf_udp *udp, struct nf_udp_socket socket,
                                          struct nf_error *error)
{
    uint32_t index = 0;

    while (index < udp->socket_count && udp->sockets[index].fd >= 0)
        index++;
    if (index == NF_SOCKETS_MAX)
        nf_error_set(error, NETFOLD_ERR_SYSTEM, "a thread has all its %d sockets", NF_SOCKETS_MAX);
    if (index == NF_SOCKETS_MAX ||
        !nf_poller_add(udp->poller, socket.diverted >= 0 ? socket.diverted : socket.fd,
                       index % NF_UDP_SLOTS, error)) {
        nf_udp_socket_close(&socket);
        return NULL;
    }
    udp->sockets[index] = socket;
    udp->socket_count += index == udp->socket_count;
    return &udp->sockets[index];
}

struct nf_udp_socket *nf_udp_add_socket(struct nf_udp *udp, enum nf_socket_use use,
                                        struct nf_address address, struct nf_ports ports,
                                        struct nf_udp_options options, struct nf_error *error)
{
    struct nf_udp_socket socket;

    return nf_udp_socket_open(&socket, use, address, ports, options, error)
               ? nf_udp_adopt_socket(udp, socket, error)
               : NULL;
}

void nf_udp_remove_socket(struct nf_udp *udp, uint32_t index)
{
    nf_udp_socket_close(&udp->sockets[index]);
    while (udp->socket_count > 0 && udp->sockets[udp->socket_count - 1].fd < 0)
        udp->socket_count--;
}

static void udp_close(struct nf_transport *transport, bool forked)
{
    struct nf_udp *udp = udp_of(transport);

    (void)forked;
    while (udp->socket_count > 0 && !udp->borrows)
        nf_udp_socket_close(&udp->sockets[--udp->socket_count]);
    free(udp->rx_queue);
    free(udp->tx_queue);
    free(udp);
}

static struct nf_transport *udp_open(struct nf_poller *poller)
{
    struct nf_udp *udp = calloc(1, sizeof *udp);

    if (!udp)
        return NULL;
    udp->transport.ops = &nf_udp_ops;
    udp->poller = poller;
    udp->rx_queue = nf_rx_queue_create();
    udp->tx_queue = nf_tx_queue_create(udp->sockets);
    if (udp->rx_queue && udp->tx_queue)
        return &udp->transport;
    udp_close(&udp->transport, false);
    return NULL;
}

static bool udp_route(struct nf_transport *transport, const struct nf_neighbour *neighbour,
                      struct nf_route *route)
{
    (void)transport;
    *route = (struct nf_route){
        .remote = neighbour->address, .transport = NF_TRANSPORT_UDP, .handle = neighbour->socket};
    return true;
}

static void udp_send(struct nf_transport *transport, const struct nf_send *send)
{
    nf_tx_queue_add(udp_of(transport)->tx_queue, send);
}

static void *udp_reserve(struct nf_transport *transport, uint32_t size)
{
    return nf_tx_queue_reserve(udp_of(transport)->tx_queue, size);
}

static bool udp_flush(struct nf_transport *transport)
{
    nf_tx_queue_flush(udp_of(transport)->tx_queue);
    return true;
}

/* Reads from each socket of each ready slot. */
static void udp_poll(struct nf_transport *transport, uint64_t ready, struct nf_receiver *receiver)
{
    struct nf_udp *udp = udp_of(transport);

    for (ready &= (UINT64_C(1) << NF_UDP_SLOTS) - 1; ready; ready &= ready - 1) {
        for (uint32_t index = (uint32_t)__builtin_ctzll(ready); index < udp->socket_count;
             index += NF_UDP_SLOTS) {
            if (udp->sockets[index].diverted >= 0)
                nf_udp_read_diverted(&udp->sockets[index], index, receiver);
            else if (udp->sockets[index].fd >= 0)
                nf_rx_queue_read(udp->rx_queue, &udp->sockets[index], index, receiver);
        }
    }
}

/* A later hop may have a smaller MTU than the kernel's route. Only probing shows that. */
static struct nf_capacity udp_capacity(struct nf_transport *transport, const struct nf_route *route,
                                       uint32_t block)
{
    uint32_t buffer = udp_of(transport)->sockets[route->handle].buffer;
    struct nf_address local;
    struct nf_error error;
    uint32_t mtu = UINT32_MAX;

    /* Without a descriptor to ask with, the MTU is left to path validation. */
    if (!nf_route_lookup(&route->remote, &local, &mtu, &error) &&
        error.status != NETFOLD_ERR_SYSTEM)
        return (struct nf_capacity){0};
    block = (uint32_t)nf_min(block, nf_block_for_mtu(mtu, &route->remote));
    return (struct nf_capacity){.block = block, .packets = nf_packets_for_buffer(buffer, block)};
}

const struct nf_transport_ops nf_udp_ops = {
    .open = udp_open,
    .route = udp_route,
    .send = udp_send,
    .reserve = udp_reserve,
    .flush = udp_flush,
    .poll = udp_poll,
    .capacity = udp_capacity,
    .close = udp_close,
};
