/* The data path of a rank or an aggregator: some UDP sockets, read and written in batches. */
#ifndef NF_NET_TRANSPORT_H
#define NF_NET_TRANSPORT_H

#include "net/inbox.h"
#include "net/outbox.h"
#include "net/poller.h"

#define NF_SOCKETS_MAX 32

struct nf_transport {
    struct nf_poller poller; /* slot i is socket i; those from NF_SOCKETS_MAX on are free */
    struct nf_inbox *inbox;
    struct nf_outbox *outbox;
    uint32_t count;
    struct nf_udp sockets[NF_SOCKETS_MAX];
};

/* It starts without sockets, and must not move. Close it even if this fails. */
bool nf_transport_open(struct nf_transport *transport, struct nf_error *error);
void nf_transport_close(struct nf_transport *transport);

bool nf_transport_add(struct nf_transport *transport, enum nf_socket_use use,
                      struct nf_address address, struct nf_ports ports,
                      struct nf_udp_options options, struct nf_error *error);

/* Reads once from each socket that the poller found ready. */
void nf_transport_read(struct nf_transport *transport, uint64_t ready,
                       struct nf_receiver *receiver);

#endif
