/* Reads many datagrams in one call, and takes GRO batches and runs of bare headers apart. */
#ifndef NF_TRANSPORT_RX_QUEUE_H
#define NF_TRANSPORT_RX_QUEUE_H

#include "transport/receiver.h"
#include "transport/udp_socket.h"

struct nf_rx_queue;

/* Returns NULL without memory; free() frees it. */
struct nf_rx_queue *nf_rx_queue_create(void);

/* Hands over what one read of the socket brings. `index` goes into each route. An ECN mark
 * arrives as the flag NF_CONGESTED. */
void nf_rx_queue_read(struct nf_rx_queue *rx_queue, const struct nf_udp_socket *udp, uint32_t index,
                      struct nf_receiver *receiver);

#endif
