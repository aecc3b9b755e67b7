/* The data path of a rank or an aggregator: some UDP sockets, read and written in batches. */
#ifndef NF_TRANSPORT_TRANSPORT_H
#define NF_TRANSPORT_TRANSPORT_H

#include "net/poller.h"
#include "transport/rx_queue.h"
#include "transport/tx_queue.h"

#define NF_SOCKETS_MAX 8192 /* an aggregator needs one for each lane that has a parent */
#define NF_SOCKET_SLOTS (NF_POLLER_SLOTS - 1)

struct nf_transport {
    struct nf_poller
        poller; /* socket i has slot i mod NF_SOCKET_SLOTS, and the last slot is free */
    struct nf_rx_queue *rx_queue;
    struct nf_tx_queue *tx_queue;
    uint32_t count; /* with those that were removed, and have no descriptor */
    struct nf_udp_socket sockets[NF_SOCKETS_MAX];
};

/* It starts without sockets, and must not move. Close it even if this fails. */
bool nf_transport_open(struct nf_transport *transport, struct nf_error *error);
void nf_transport_close(struct nf_transport *transport);

/* Returns the socket, which takes the first free place, or NULL. */
struct nf_udp_socket *nf_transport_add(struct nf_transport *transport, enum nf_socket_use use,
                                       struct nf_address address, struct nf_ports ports,
                                       struct nf_udp_options options, struct nf_error *error);

/* The tx_queue must be empty. */
void nf_transport_remove(struct nf_transport *transport, uint32_t index);

/* Reads once from each socket that the poller found ready. */
void nf_transport_read(struct nf_transport *transport, uint64_t ready,
                       struct nf_receiver *receiver);

#endif
