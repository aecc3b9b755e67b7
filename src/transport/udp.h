/* The UDP transport: sockets that are read and written in batches. A route's handle is the index of
 * the local socket. */
#ifndef NF_TRANSPORT_UDP_H
#define NF_TRANSPORT_UDP_H

#include "transport/rx_queue.h"
#include "transport/transport.h"
#include "transport/tx_queue.h"

#define NF_SOCKETS_MAX 8192 /* An aggregator needs one for each lane that has a parent. */

struct nf_udp {
    struct nf_transport transport;
    struct nf_poller *poller; /* Socket i has slot i mod NF_UDP_SLOTS. */
    struct nf_rx_queue *rx_queue;
    struct nf_tx_queue *tx_queue;
    bool borrows;          /* Its sockets are another set's, which closes them. */
    uint32_t socket_count; /* Includes removed sockets, whose descriptor is -1. */
    struct nf_udp_socket sockets[NF_SOCKETS_MAX];
};

extern const struct nf_transport_ops nf_udp_ops;

/* Opens a socket at the first free index, at any time. Returns it, or NULL. */
struct nf_udp_socket *nf_udp_add_socket(struct nf_udp *udp, enum nf_socket_use use,
                                        struct nf_address address, struct nf_ports ports,
                                        struct nf_udp_options options, struct nf_error *error);

/* The same for a socket that is open already. It is closed if this fails. */
struct nf_udp_socket *nf_udp_adopt_socket(struct nf_udp *udp, struct nf_udp_socket socket,
                                          struct nf_error *error);

/* Flush first: no packet may be queued for the socket. */
void nf_udp_remove_socket(struct nf_udp *udp, uint32_t index);

#endif
