/* Lets two threads use one UDP socket, where the kernel cannot steer queries to a socket of their
 * own. The thread that reads it diverts the queries through a Unix socket to the other, which
 * answers through a copy of the descriptor. */
#ifndef NF_TRANSPORT_UDP_DIVERT_H
#define NF_TRANSPORT_UDP_DIVERT_H

#include "transport/receiver.h"
#include "transport/udp_socket.h"

/* Makes `twin` a socket that sends as `udp` does, and receives its queries. No thread may be
 * reading `udp` yet. Close both even if this fails. */
bool nf_udp_divert_queries(struct nf_udp_socket *udp, struct nf_udp_socket *twin,
                           struct nf_error *error);

/* Returns false if the datagram is no query. One for which the twin has no room is dropped. */
bool nf_udp_divert(const struct nf_udp_socket *udp, const void *datagram, size_t size,
                   const struct nf_route *from);

/* Does for a twin what nf_rx_queue_read() does for other sockets. */
void nf_udp_read_diverted(const struct nf_udp_socket *twin, uint32_t index,
                          struct nf_receiver *receiver);

#endif
